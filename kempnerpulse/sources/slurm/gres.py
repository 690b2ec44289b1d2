"""What Slurm says of a job's GPUs: their names in its environment, and the node's list of them.

Each GPU vendor turns these into its own devices.
"""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from kempnerpulse.core.slurm_env import hostname_in
from kempnerpulse.core.slurm_syntax import expand_hostlist, parse_int

from .conf_lines import ConfFiles, names_node, settings_in


class ConfiguredGpu(NamedTuple):
    """One GPU that Slurm is told to manage. It takes one of Slurm's numbers."""

    gres_type: str  # In lower case, or empty.
    files: tuple[str, ...] = ()  # Its device files. Without any, AutoDetect must find it.
    links_place: int | None = None  # Where its `Links=` has the -1 that stands for itself.


class GresConf(NamedTuple):
    """What slurm.conf and gres.conf together say of one node's GPUs.

    Without AutoDetect, Slurm's number for a GPU is its position in `gpus`.
    """

    autodetect: str = "off"
    gpus: Sequence[ConfiguredGpu] = ()  # Empty if neither file lists any.
    why_unknown: str | None = None  # Why the files do not tell Slurm's numbers, if they do not.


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
    """This node's GPUs, as slurmd merges them from gres.conf and the node's line in slurm.conf."""
    files = ConfFiles(env)
    node = hostname_in(env)
    if not os.path.isfile(files.gres_conf):
        return GresConf()
    try:
        listed = _listed_in_gres_conf(files.lines(files.gres_conf), node)
    except OSError as error:
        return GresConf(why_unknown=_unreadable(error))
    order_needs_slurm_conf = (
        listed.autodetect == "off" and len({gpu.gres_type for gpu in listed.gpus}) > 1
    )
    if listed.autodetect == "off" and not order_needs_slurm_conf:
        return listed
    try:
        counts = _counts_by_type(_gres_of_node(files.lines(files.slurm_conf), node))
        why_no_counts = f"{files.slurm_conf} has no Gres=gpu for {node}"
    except OSError as error:
        counts = Counter()
        why_no_counts = _unreadable(error)
    if counts:
        return listed._replace(gpus=_merge(counts, listed.gpus))
    if order_needs_slurm_conf:
        return listed._replace(why_unknown=f"gres.conf has several types, and {why_no_counts}")
    return listed


def _unreadable(error: OSError) -> str:
    return f"{error.filename} cannot be read ({error.strerror})"


def _listed_in_gres_conf(lines: Iterable[str], node: str) -> GresConf:
    """What gres.conf alone says. Slurm takes the lines for all nodes before the node's own."""
    autodetect_everywhere = "off"
    autodetect_here = None
    gpus_everywhere: list[ConfiguredGpu] = []
    gpus_here: list[ConfiguredGpu] = []
    for entry in map(settings_in, lines):
        if "nodename" not in entry:
            autodetect_everywhere = entry.get("autodetect", autodetect_everywhere)
            gpus_everywhere += _gpus_in(entry)
        elif names_node(entry["nodename"], node):
            autodetect_here = entry.get("autodetect", autodetect_here)
            gpus_here += _gpus_in(entry)
    autodetect = autodetect_here or autodetect_everywhere
    return GresConf(autodetect.lower(), gpus_everywhere + gpus_here)


def _gpus_in(entry: Mapping[str, str]) -> list[ConfiguredGpu]:
    """The GPUs whose files one line of gres.conf names."""
    if entry.get("name", "").lower() != "gpu":
        return []
    gres_type = entry.get("type", "").lower()
    links = entry.get("links", "").split(",")
    place = links.index("-1") if "-1" in links else None
    if "multiplefiles" in entry:
        return [ConfiguredGpu(gres_type, tuple(expand_hostlist(entry["multiplefiles"])), place)]
    paths = expand_hostlist(entry.get("file") or entry.get("files", ""))
    return [ConfiguredGpu(gres_type, (path,), place) for path in paths]


def _gres_of_node(lines: Iterable[str], node: str) -> str:
    """A node's `Gres=` in slurm.conf, which may come from `NodeName=DEFAULT`. Empty if none."""
    default = ""
    for line in lines:
        if not re.match(r"\s*nodename\s*=", line, re.IGNORECASE):
            continue
        entry = settings_in(line)
        hostlist = entry.get("nodename", "")
        if hostlist.upper() == "DEFAULT":
            default = entry.get("gres", default)
        elif names_node(hostlist, node):
            return entry.get("gres", default)
    return ""


def _counts_by_type(gres: str) -> Counter[str]:
    """The GPUs of each type in a `Gres=`, in its order. Untyped ones count only if all are."""
    counts: Counter[str] = Counter()
    for item in re.sub(r"\(.*?\)", "", gres.lower()).split(","):
        name, *rest = (part for part in item.split(":") if part != "no_consume")
        if name == "gpu":
            count = int(rest.pop()) if rest and rest[-1].isdecimal() else 1
            counts[":".join(rest)] += count
    if len(counts) > 1:
        del counts[""]
    return counts


def _merge(counts: Counter[str], listed: Sequence[ConfiguredGpu]) -> list[ConfiguredGpu]:
    """For each type of `Gres=` in turn, as many of gres.conf's GPUs as it asks for.

    Where gres.conf has too few, the rest are left without files.
    """
    merged = []
    for gres_type, count in counts.items():
        fitting = [gpu for gpu in listed if gres_type in ("", gpu.gres_type)][:count]
        merged += [gpu._replace(gres_type=gres_type) for gpu in fitting]
        merged += [ConfiguredGpu(gres_type)] * (count - len(fitting))
    return merged
