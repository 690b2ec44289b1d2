"""Which GPUs a recording has, and which sources read them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from kempnerpulse.core.config import GpuSettings
from kempnerpulse.core.errors import KpulseError
from kempnerpulse.core.log import Log
from kempnerpulse.sources.gpu.device import Device
from kempnerpulse.sources.gpu.registry import find_gpus, load_vendors
from kempnerpulse.sources.gpu.vendor import GpuSource, GpuVendor
from kempnerpulse.sources.slurm.gres import allocated_names

_SHORTEST_PAUSE_SECONDS = 0.09  # Steps can start by the thousand; 10 Hz must still fit.


class GpuPlan(NamedTuple):
    """The devices to record, and their sources with the most trusted first."""

    vendor_name: str
    devices: Sequence[Device]
    sources: Sequence[GpuSource]
    why_incomplete: str | None = None  # Set if some of the job's GPUs were not found.


@contextmanager
def plan_for_job(
    env: Mapping[str, str], settings: GpuSettings, spool: str, log: Log
) -> Iterator[GpuPlan | None]:
    """The plan for the GPUs that Slurm gave a hook's job. It raises if none of them is found."""
    with find_gpus(load_vendors()) as node:
        if node is None:
            tried = (vendor.words for vendor in load_vendors() if vendor.may_be_here())
            causes = (f"{words.interface} finds no {words.maker} driver or GPU" for words in tried)
            raise KpulseError("; ".join(causes))
        names = allocated_names(env)
        devices = node.vendor.allocated(env, node.devices)
        why_incomplete = None
        if len(devices) < len(set(names)):
            log("`kpulse doctor` here shows which of Slurm's GPUs has no device")
            why_incomplete = (
                f"only {len(devices)} of the GPUs {','.join(names)} were found: "
                "one is lost, or gres.conf is wrong"
            )
        with _planned(node.vendor, devices, settings, spool) as plan:
            if plan is None:
                raise KpulseError(why_incomplete)
            yield plan._replace(why_incomplete=why_incomplete)


@contextmanager
def plan_for_command(
    env: Mapping[str, str], settings: GpuSettings, vendors: Iterable[GpuVendor] | None = None
) -> Iterator[GpuPlan | None]:
    """The plan for the GPUs that a command can use, or None if it has none.

    `vendors` takes the place of the registry's, as the simulator does in the demo.
    """
    with find_gpus(load_vendors() if vendors is None else vendors) as node:
        if node is None:
            yield None
            return
        with _planned(node.vendor, node.vendor.visible(env, node.devices), settings, None) as plan:
            yield plan


@contextmanager
def _planned(
    vendor: GpuVendor, devices: Sequence[Device], settings: GpuSettings, spool: str | None
) -> Iterator[GpuPlan | None]:
    if not devices:
        yield None
        return
    sources = [
        source._replace(pause_seconds=max(source.pause_seconds, _SHORTEST_PAUSE_SECONDS))
        for source in vendor.sources(devices, settings, spool)
    ]
    with ExitStack() as releases:
        for source in sources:
            if source.release:
                releases.callback(source.release)
        yield GpuPlan(vendor.name, devices, sources)
