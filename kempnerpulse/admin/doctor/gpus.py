"""Checks of the node's GPUs: their driver, Slurm's numbers for them, their fields, and DCGM."""

from __future__ import annotations

import errno
import math
import os
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager, closing

from kempnerpulse.core.config import GpuSettings, Settings
from kempnerpulse.core.metrics import gpu as fields
from kempnerpulse.core.units import count
from kempnerpulse.sampler.guard import DriverLock
from kempnerpulse.sources.gpu.backend import ReaderConfig
from kempnerpulse.sources.gpu.device import Device, schedulable
from kempnerpulse.sources.gpu.errors import DriverUnavailable, NumberingUnknown, ReaderError
from kempnerpulse.sources.gpu.nvidia.exporter import PrometheusReader
from kempnerpulse.sources.gpu.nvidia.tools import dcgm_uuids
from kempnerpulse.sources.gpu.plausibility import Plausibility
from kempnerpulse.sources.gpu.registry import load_vendors
from kempnerpulse.sources.gpu.rows import correct
from kempnerpulse.sources.gpu.terms import BackendKind
from kempnerpulse.sources.gpu.vendor import GpuRow, GpuVendor
from kempnerpulse.sources.slurm.node_state import NodeState

from .check import Check, Checks, Site, failed, ok, only_root_can_change, skipped, warning

_WINDOW_SECONDS = 0.3  # Rates need two readings.
_LONGEST_WHOLE_UUID = 24
_MAIN_FIELDS = {
    "busy time": fields.BUSY,
    "memory": fields.MEMORY_USED,
    "power": fields.POWER,
    "the energy counter": fields.ENERGY,
    "SM activity": fields.SM,
    "tensor activity": fields.TENSOR,
    "DRAM activity": fields.DRAM,
}


def driver(site: Site, settings: Settings) -> Checks:
    """Check the GPUs of the first vendor that has any here, or say why each has none."""
    assert site.node
    if not site.node.gpus:
        yield skipped("gpu", "Slurm has no GPUs on this node.")
        return
    if "SLURM_JOB_ID" in os.environ:
        yield skipped("gpu", "A job sees only its own GPUs: run doctor outside any.")
        return
    why_none: list[Check] = []
    for vendor in (vendor for vendor in load_vendors() if vendor.may_be_here()):
        try:
            with _session(vendor, settings) as version:
                devices = vendor.devices()
                found = _found(vendor, version, devices)
                if devices:
                    yield found
                    yield _numbering(site, site.node, vendor, devices)
                    yield from _fields(vendor, schedulable(devices), settings)
                    return
                why_none += found, _numbering(site, site.node, vendor, devices)
        except DriverUnavailable as error:
            why_none.append(_no_driver(vendor, error))
    yield from why_none


def _session(vendor: GpuVendor, settings: Settings) -> AbstractContextManager[str]:
    if os.geteuid() != 0:
        return vendor.session()
    # Where a sampler is stuck in the driver, this would be one more process that cannot die.
    return DriverLock(settings.spool).around(vendor.session)


def _no_driver(vendor: GpuVendor, error: DriverUnavailable) -> Check:
    words = vendor.words
    return failed(
        "gpu",
        f"{words.interface} does not start ({error}), so no GPU is sampled.",
        f"Install or load the {words.maker} driver, and check it with {words.check_command}.",
    )


def _found(vendor: GpuVendor, version: str, devices: Sequence[Device]) -> Check:
    label = "SIMULATED: " if any(device.simulated for device in devices) else ""
    finder = f"{vendor.words.interface} {version}"
    return ok("gpu", f"{label}{finder} finds {count(len(devices), 'device')}.")


def _numbering(site: Site, node: NodeState, vendor: GpuVendor, devices: Sequence[Device]) -> Check:
    """Whether each of Slurm's numbers leads to a device, as it must in a prolog."""
    env = {"SLURMD_NODENAME": node.name}
    if site.slurm:
        env["SLURM_CONF"] = str(site.slurm.path or "")
        env["SLURM_CLUSTER_NAME"] = site.slurm.value("ClusterName")
    try:
        by_number = {
            number: vendor.allocated(env | {"SLURM_JOB_GPUS": str(number)}, devices)
            for number in range(node.gpus)
        }
    except NumberingUnknown as error:
        if os.geteuid() != 0 and os.strerror(errno.EACCES) in str(error):
            return skipped("gpu.numbering", f"{error}. Run doctor as root, as the hooks run.")
        return failed(
            "gpu.numbering",
            f"{error}. No GPU is sampled, since it might be another job's.",
            "Make sure that root can read slurm.conf, gres.conf and what they include, and that "
            "the node's NodeName= line has its Gres=. A dynamic node needs AutoDetect instead.",
        )
    if lost := ", ".join(str(number) for number, found in by_number.items() if not found):
        words = vendor.words
        return failed(
            "gpu.numbering",
            f"{words.interface} has no device for Slurm's GPU {lost}, which is not sampled.",
            f"Compare gres.conf with {words.list_command}: a GPU is lost, or a File= is wrong.",
        )
    pairs = (
        f"{number} is {' and '.join(_short(device.uuid) for device in found)}"
        for number, found in by_number.items()
    )
    return ok("gpu.numbering", f"Slurm's GPU {', '.join(pairs)}.")


def _short(uuid: str) -> str:
    """Enough of a UUID to tell it. Only NVIDIA's are long, and they differ from the start."""
    return uuid[:12] if len(uuid) > _LONGEST_WHOLE_UUID else uuid


def _fields(vendor: GpuVendor, devices: Sequence[Device], settings: Settings) -> Checks:
    """Which fields the vendor's first source gives, once for each kind of device."""
    source, *other_sources = vendor.sources(devices, settings.gpu, settings.spool)
    with closing(source.open()) as reader:
        first = reader.read(slow=True, last=False)
        time.sleep(_WINDOW_SECONDS)
        second = reader.read(slow=False, last=False)
    readings = zip(devices, first, second, strict=True)
    for model, given in dict.fromkeys((device.model, _given(rows)) for device, *rows in readings):
        message = f"{model} gives {len(given)} of {len(fields.FIELDS)} fields"
        lacking = [name for name, field in _MAIN_FIELDS.items() if field not in given]
        if not lacking:
            yield ok("gpu.fields", f"{message}, with SM, tensor and DRAM activity and energy.")
            continue
        message += f" through {vendor.words.interface}, without {', '.join(lacking)}."
        if fields.SM in given or other_sources or not vendor.words.activity_remedy:
            yield ok("gpu.fields", message)
        else:
            yield warning("gpu.fields", message, vendor.words.activity_remedy)


def _given(rows: Sequence[GpuRow | None]) -> tuple[fields.Field, ...]:
    """The fields that any of one device's rows has."""
    readings = [row.values for row in rows if row]
    for values in readings:
        Plausibility().drop_impossible(values, 0)
        correct(values)
    return tuple(
        field
        for field in fields.FIELDS
        if not all(math.isnan(values[fields.POSITION[field]]) for values in readings)
    )


def dcgm(site: Site, settings: Settings) -> Checks:
    """Check NVIDIA's further sources, DCGM and its exporter, where they are configured."""
    gpu = settings.gpu
    if not (site.node and site.node.gpus):
        return
    if not gpu.dcgm and not gpu.exporter_url:
        yield skipped("dcgm", "Neither DCGM nor its exporter is configured.")
    if gpu.dcgm:
        yield from _host_engine(gpu.dcgmi)
    if gpu.exporter_url:
        yield _exporter(gpu.exporter_url, gpu)


def _host_engine(dcgmi: str) -> Checks:
    if os.path.isabs(dcgmi) and (untrusted := list(only_root_can_change("dcgm", dcgmi))):
        yield from untrusted  # And root does not run it.
    elif uuids := dcgm_uuids(dcgmi):
        yield ok("dcgm", f"DCGM's host engine has {count(len(uuids), 'GPU')}.")
    else:
        remedy = "Start nvidia-dcgm, correct gpu.dcgmi, or set gpu.dcgm = false."
        yield failed("dcgm", f"{dcgmi} finds no host engine or no GPU.", remedy)


def _exporter(url: str, gpu: GpuSettings) -> Check:
    reader = PrometheusReader()
    config = ReaderConfig(BackendKind.PROMETHEUS, source=url, timeout=gpu.exporter_timeout_seconds)
    try:
        reader.open(config)
        return ok("dcgm.exporter", f"{url} has {count(len(reader.read()), 'device')}.")
    except ReaderError as error:
        return failed("dcgm.exporter", f"{error}.", "Start dcgm-exporter, or correct its URL.")
