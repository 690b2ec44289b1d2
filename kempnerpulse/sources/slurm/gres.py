"""What Slurm says of a job's GPUs: their names in its environment, and the node's gres.conf.

Each GPU vendor turns these into its own devices.
"""

from __future__ import annotations

import os
import re
import stat
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

from kempnerpulse.core.slurm_env import hostname_in
from kempnerpulse.core.slurm_syntax import expand_hostlist, parse_int

_CONF_DIRECTORIES = ("/etc/slurm", "/etc/slurm-llnl", "/run/slurm/conf", "/usr/local/etc")
_DEEPEST_INCLUDE = 8


class GresConf(NamedTuple):
    """What gres.conf says of one node's GPUs."""

    autodetect: str = "off"
    minors: tuple[int | None, ...] = ()  # Of each GPU's device file, in the order of `File=`.


def gpu_names(text: str | None) -> list[str]:
    """The numbers and UUIDs in a list such as SLURM_JOB_GPUS. Anything else is left out."""
    names = (name.strip() for name in (text or "").split(","))
    return [name for name in names if name.isdigit() or name.startswith(("GPU-", "MIG-"))]


def allocated_names(env: Mapping[str, str]) -> list[str]:
    """One name for each GPU that a hook's job holds on this node: a UUID, else a number."""
    indexes = gpu_names(env.get("SLURM_JOB_GPUS"))
    visible = gpu_names(env.get("CUDA_VISIBLE_DEVICES") or env.get("GPU_DEVICE_ORDINAL"))
    if len(visible) != len(indexes):
        return indexes or visible
    return [index if name.isdigit() else name for index, name in zip(indexes, visible, strict=True)]


def has_no_gpus(env: Mapping[str, str]) -> bool:
    """True inside a Slurm job that was given no GPU on this node."""
    return "SLURM_JOB_ID" in env and not (env.get("SLURM_JOB_GPUS") or env.get("SLURM_STEP_GPUS"))


def share_weight(env: Mapping[str, str]) -> int:
    """A job's weight among those that share a GPU: its MPS percentage, and else 100."""
    return parse_int(env.get("CUDA_MPS_ACTIVE_THREAD_PERCENTAGE")) or 100


def read_gres_conf(env: Mapping[str, str]) -> GresConf:
    """This node's part of the gres.conf beside slurm.conf, or in one of the usual directories."""
    beside_slurm_conf = os.path.dirname(env.get("SLURM_CONF", ""))
    for directory in filter(None, (beside_slurm_conf, *_CONF_DIRECTORIES)):
        path = os.path.join(directory, "gres.conf")
        if os.path.isfile(path):
            return _parse(_lines(path), hostname_in(env))
    return GresConf()


def _lines(path: str, depth: int = 0) -> Iterator[str]:
    """A file's lines without comments, with continued ones joined and included files read."""
    with open(path, errors="replace") as file:
        text = re.sub(r"\\\s*\n", "", re.sub(r"#.*", "", file.read()))
    for line in text.splitlines():
        include = re.match(r"\s*include\s+(\S+)", line, re.IGNORECASE)
        if include and depth < _DEEPEST_INCLUDE:
            yield from _lines(os.path.join(os.path.dirname(path), include[1]), depth + 1)
        else:
            yield line


def _parse(lines: Iterator[str], node: str) -> GresConf:
    autodetect_everywhere = "off"
    autodetect_here = None
    minors: list[int | None] = []
    for line in lines:
        pairs = re.findall(r"(\w+)\s*=\s*(\S+)", line)
        entry = {key.lower(): value.strip('"') for key, value in pairs}
        if "nodename" in entry:
            if node not in expand_hostlist(entry["nodename"]):
                continue
            autodetect_here = entry.get("autodetect", autodetect_here)
        else:
            autodetect_everywhere = entry.get("autodetect", autodetect_everywhere)
        if entry.get("name", "").lower() == "gpu":
            if "multiplefiles" in entry:  # One GRES, whose first file is its board.
                minors.append(_minor(expand_hostlist(entry["multiplefiles"])[0]))
            minors += map(_minor, expand_hostlist(entry.get("file") or entry.get("files", "")))
    return GresConf((autodetect_here or autodetect_everywhere).lower(), tuple(minors))


def _minor(path: str) -> int | None:
    """A device file's minor number. Where there is no such device, /dev/nvidia3 still tells it."""
    with suppress(OSError):
        status = os.stat(path)
        if stat.S_ISCHR(status.st_mode):
            return os.minor(status.st_rdev)
    return parse_int(path.rpartition("nvidia")[2])
