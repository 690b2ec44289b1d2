"""A program of the corpus: a Python file whose docstring has its label and its job script."""

import ast
import re
from pathlib import Path
from typing import NamedTuple

DIRECTORY = Path(__file__).with_name("programs")


class Program(NamedTuple):
    name: str
    planted: str | None  # The id of the finding that must rank first, or None if it is healthy.
    options: list[str]
    commands: str

    def following(self, suggestion):
        """The program after its user has done what a report's #SBATCH block says."""
        new = [line["option"] for line in suggestion["lines"]]
        gone = {_name(option) for option in new + suggestion["remove"]}
        return self._replace(options=[one for one in self.options if _name(one) not in gone] + new)

    def script(self):
        """Its job script, which also notes how long the commands took, finer than Slurm does."""
        return "\n".join(
            [
                "#!/bin/sh",
                *(f"#SBATCH {option}" for option in self.options),
                "trap 'date +%s.%N >>times' EXIT; date +%s.%N >times",
                self.commands,
            ]
        )


def all_programs():
    """Every program, by name."""
    found = []
    for path in sorted(DIRECTORY.glob("*.py")):
        docstring = ast.get_docstring(ast.parse(path.read_text()))
        if label := re.search(r"^Planted: (\S+)\n\n((?:#SBATCH .*\n)+)", docstring, re.M):
            planted = None if label[1] == "none" else label[1]
            options = re.findall(r"#SBATCH (.*)", label[2])
            found.append(Program(path.stem, planted, options, docstring[label.end() :]))
    return found


def _name(option):
    return option.partition("=")[0]
