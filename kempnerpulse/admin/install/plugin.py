"""Builds the SPANK plugin against the site's Slurm, and plans its installation."""

from __future__ import annotations

import os
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

from kempnerpulse.core.errors import KpulseError

from .changes import SHIPPED, Binding, Change, delete, write

PLUGIN = "kpulse.so"
PLUGSTACK = "kpulse.plugstack"
_PLUGIN_MARK = "kempnerpulse.sampler.request"  # The module that every release's plugin runs.
_STACK_MARK = "# kpulse plugstack:"


def install(prefix: Path, binding: Binding) -> list[Change]:
    """Compile the plugin, and plan to write it and its plugstack file into `prefix`."""
    # `optional`, so that Slurm carries on where the plugin is of another release.
    stack = f"{_STACK_MARK} written by kpulse setup.\noptional {prefix / PLUGIN}\n"
    built = write(prefix / PLUGIN, _build(binding), 0o644, _PLUGIN_MARK)
    return built + write(prefix / PLUGSTACK, stack, 0o644, _STACK_MARK)


def remove(prefix: Path) -> list[Change]:
    """Plan to delete the plugin and its plugstack file."""
    return delete(prefix / PLUGSTACK, _STACK_MARK) + delete(prefix / PLUGIN, _PLUGIN_MARK)


def include_line(prefix: Path) -> str:
    """The line for the site's plugstack.conf.

    It is an include because Slurm passes over a missing include in silence, but complains of a
    missing plugin.
    """
    return f"include {prefix / PLUGSTACK}"


def _build(binding: Binding) -> bytes:
    compiler = shlex.split(os.environ.get("CC") or "cc")
    if not shutil.which(compiler[0]):
        raise KpulseError(f"The plugin needs a C compiler, and {compiler[0]} is not on PATH.")
    macros = {"PYTHON": binding.python, "CONFIG": binding.config or ""}
    flags = [
        "-shared",
        "-fPIC",
        "-O2",
        *shlex.split(os.environ.get("CFLAGS", "")),
        *_include_flags(),
    ]
    flags += [f"-DKPULSE_{name}={_c_string(text)}" for name, text in macros.items()]
    with tempfile.TemporaryDirectory() as scratch:
        built = Path(scratch, PLUGIN)
        command = [*compiler, *flags, "-o", str(built), str(SHIPPED / "kpulse.c")]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
        if done.returncode == 0:
            return built.read_bytes()
    cause = next((line for line in done.stderr.splitlines() if "error" in line), done.stderr)
    raise KpulseError(
        f"The plugin does not build: {cause.strip()}. It needs slurm/spank.h of the Slurm that "
        "runs here: install libslurm-dev or slurm-devel, or set CFLAGS=-I/its/include."
    )


def _include_flags() -> list[str]:
    """The compiler's flag for the headers of a Slurm outside /usr, which lie beside its bin/."""
    if sbatch := shutil.which("sbatch"):
        include = Path(sbatch).resolve().parent.parent / "include"
        if (include / "slurm/spank.h").exists():
            return [f"-I{include}"]
    return []


def _c_string(text: str) -> str:
    """A C string literal in which every byte is escaped."""
    return '"' + "".join(f"\\{byte:03o}" for byte in os.fsencode(text)) + '"'
