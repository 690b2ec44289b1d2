"""The lines of Slurm's configuration files on a node, read without running any of its commands."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping

from kempnerpulse.core.slurm_syntax import expand_hostlist

_USUAL_DIRECTORIES = ("/etc/slurm", "/etc/slurm-llnl", "/run/slurm/conf", "/usr/local/etc")
_DEEPEST_INCLUDE = 8


class ConfFiles:
    """slurm.conf and the files beside it, as a hook's environment locates them."""

    def __init__(self, env: Mapping[str, str]) -> None:
        self.slurm_conf = _find_slurm_conf(env.get("SLURM_CONF", ""))
        self.gres_conf = _beside(self.slurm_conf, "gres.conf")
        self._cluster = env.get("SLURM_CLUSTER_NAME")

    def lines(self, path: str, depth: int = 0) -> Iterator[str]:
        """A file's lines without comments, with continued ones joined and included files read.

        It raises OSError if the file, or one that it includes, cannot be read.
        """
        for line in _own_lines(path):
            include = re.match(r"\s*include\s+(\S+)", line, re.IGNORECASE)
            if not include:
                yield line
            elif "*" not in include[1] and depth < _DEEPEST_INCLUDE:  # Slurm skips a glob.
                yield from self.lines(self._included(include[1], path), depth + 1)

    def _included(self, name: str, including_path: str) -> str:
        """The path of an included file, in whose name `%c` stands for the cluster."""
        if "%c" in name:
            self._cluster = self._cluster or self._cluster_in_slurm_conf()
            name = name.replace("%c", self._cluster.lower())
        # Slurm looks beside slurm.conf from 23.02 on, and before that beside the including file.
        path = _beside(self.slurm_conf, name)
        return path if os.path.exists(path) else _beside(including_path, name)

    def _cluster_in_slurm_conf(self) -> str:
        names = (settings_in(line).get("clustername") for line in _own_lines(self.slurm_conf))
        return next(filter(None, names), "%c")


def settings_in(line: str) -> dict[str, str]:
    """The values in a line of `Key=value` pairs, by lower-case key."""
    pairs = re.findall(r'(\w+)\s*=\s*(?:"([^"]*)"|(\S+))', line)
    return {key.lower(): quoted or bare for key, quoted, bare in pairs}


def names_node(hostlist: str, node: str) -> bool:
    """True if a host list has this node. A list that cannot have it is not expanded."""
    beginnings = (item.partition("[")[0] for item in re.sub(r"\[.*?]", "[", hostlist).split(","))
    return node.startswith(tuple(beginnings)) and node in expand_hostlist(hostlist)


def _find_slurm_conf(stated_path: str) -> str:
    """The stated slurm.conf if it is here, and else the first one beside a gres.conf."""
    if os.path.isfile(stated_path):
        return stated_path
    usual_paths = [f"{directory}/slurm.conf" for directory in _USUAL_DIRECTORIES]
    paths = [stated_path, *usual_paths] if os.path.dirname(stated_path) else usual_paths
    return next((path for path in paths if os.path.isfile(_beside(path, "gres.conf"))), paths[0])


def _beside(path: str, name: str) -> str:
    return os.path.join(os.path.dirname(path), name)


def _own_lines(path: str) -> list[str]:
    with open(path, errors="replace") as file:
        return re.sub(r"\\\s*\n", "", re.sub(r"#.*", "", file.read())).splitlines()
