"""The node's GPUs: what NVML and DCGM give, and which one Slurm means by each number."""

from __future__ import annotations

import math
import os
import time
from contextlib import AbstractContextManager, closing
from typing import Any

from kempnerpulse.core.config import Settings
from kempnerpulse.core.metrics import gpu as fields
from kempnerpulse.core.units import count
from kempnerpulse.sampler.guard import DriverLock
from kempnerpulse.sources.gpu.backend import RawRecord, ReaderConfig
from kempnerpulse.sources.gpu.device import Device, NvmlUnavailable, enumerate_devices, nvml_session
from kempnerpulse.sources.gpu.nvidia.dcgm_names import normalise
from kempnerpulse.sources.gpu.nvidia.exporter import PrometheusReader
from kempnerpulse.sources.gpu.nvidia.reader import NvmlReader
from kempnerpulse.sources.gpu.nvidia.tools import dcgm_uuids
from kempnerpulse.sources.gpu.terms import BackendKind, ReaderError
from kempnerpulse.sources.slurm.gres import read_gres_conf, resolve_allocation
from kempnerpulse.sources.slurm.node_state import NodeState

from .check import Check, Checks, Site, failed, ok, only_root_can_change, skipped, warning

_WINDOW_SECONDS = 0.3  # Rates need two readings.
_LEADING = {
    "busy time": fields.BUSY,
    "memory": fields.MEMORY_USED,
    "power": fields.POWER,
    "the energy counter": fields.ENERGY,
    "SM activity": fields.SM,
    "tensor activity": fields.TENSOR,
    "DRAM activity": fields.DRAM,
}


def nvml(site: Site, settings: Settings) -> Checks:
    assert site.node
    if not site.node.gpus:
        yield skipped("gpu", "Slurm has no GPUs on this node.")
        return
    if "SLURM_JOB_ID" in os.environ:
        yield skipped("gpu", "A job sees only its own GPUs: run doctor outside any.")
        return
    # Where a sampler is stuck in the driver, this would be one more process that cannot die.
    guarded = DriverLock(settings.spool).around(nvml_session)
    session: AbstractContextManager[Any] = guarded if os.geteuid() == 0 else nvml_session()
    try:
        with session as library:
            devices = list(enumerate_devices(library))
            version = library.nvmlSystemGetDriverVersion()
            simulated = "SIMULATED: " * any(device.simulated for device in devices)
            yield ok("gpu", f"{simulated}NVML {version} finds {count(len(devices), 'device')}.")
            yield _numbering(site, site.node, devices)
            yield from _fields(devices, settings)
    except NvmlUnavailable as error:
        remedy = "Install or load the NVIDIA driver, and check it with nvidia-smi."
        yield failed("gpu", f"NVML does not start ({error}), so no GPU is sampled.", remedy)


def _numbering(site: Site, node: NodeState, devices: list[Device]) -> Check:
    env = {"SLURMD_NODENAME": node.name, "SLURM_CONF": str(site.slurm and site.slurm.path)}
    conf = read_gres_conf(env)
    found = {
        number: resolve_allocation({"SLURM_JOB_GPUS": str(number)}, devices, conf)
        for number in range(node.gpus)
    }
    if lost := [str(number) for number, device in found.items() if not device]:
        return failed(
            "gpu.numbering",
            f"NVML has no device for Slurm's GPU {', '.join(lost)}, which is not sampled.",
            "Compare gres.conf with nvidia-smi -L: a GPU is lost, or a File= is wrong.",
        )
    pairs = (f"{number} is {device.uuid[:12]}" for number, (device,) in found.items())
    return ok("gpu.numbering", f"Slurm's GPU {', '.join(pairs)}.")


def _fields(devices: list[Device], settings: Settings) -> Checks:
    boards = {device.board for device in devices}
    sampled = [device for device in devices if device not in boards]
    with closing(NvmlReader()) as reader:
        reader.open(ReaderConfig(BackendKind.NVML_DIRECT, gpu_ids=tuple(d.uuid for d in sampled)))
        first = reader.read()
        time.sleep(_WINDOW_SECONDS)
        readings = zip(sampled, first, reader.read(), strict=True)
        kinds = dict.fromkeys((device.model, _given(*two)) for device, *two in readings)
    for model, given in kinds:
        message = f"{model} gives {len(given)} of {len(fields.FIELDS)} fields"
        lacking = [name for name, field in _LEADING.items() if field not in given]
        if not lacking:
            yield ok("gpu.fields", f"{message}, with SM, tensor and DRAM activity and energy.")
            continue
        message += f" through NVML, without {', '.join(lacking)}."
        if fields.SM in given or settings.gpu.dcgm or settings.gpu.exporter_url:
            yield ok("gpu.fields", message)
        else:
            remedy = "For Real Utilization, set gpu.dcgm or gpu.exporter_url; see docs/gpus.md."
            yield warning("gpu.fields", message, remedy)


def _given(*records: RawRecord) -> tuple[fields.Field, ...]:
    rows = [normalise(record.fields) for record in records]
    columns = zip(fields.FIELDS, *rows, strict=False)
    return tuple(field for field, *values in columns if not all(map(math.isnan, values)))


def dcgm(site: Site, settings: Settings) -> Checks:
    gpu = settings.gpu
    if not (site.node and site.node.gpus):
        return
    if not gpu.dcgm and not gpu.exporter_url:
        yield skipped("dcgm", "Neither DCGM nor its exporter is configured.")
    if (
        gpu.dcgm
        and os.path.isabs(gpu.dcgmi)
        and (weak := list(only_root_can_change("dcgm", gpu.dcgmi)))
    ):
        yield from weak  # And root does not run it.
    elif gpu.dcgm and (uuids := dcgm_uuids(gpu.dcgmi)):
        yield ok("dcgm", f"DCGM's host engine has {count(len(uuids), 'GPU')}.")
    elif gpu.dcgm:
        remedy = "Start nvidia-dcgm, correct gpu.dcgmi, or set gpu.dcgm = false."
        yield failed("dcgm", f"{gpu.dcgmi} finds no host engine or no GPU.", remedy)
    if url := gpu.exporter_url:
        reader, timeout = PrometheusReader(), gpu.exporter_timeout_seconds
        try:
            reader.open(ReaderConfig(BackendKind.PROMETHEUS, source=url, timeout=timeout))
            yield ok("dcgm.exporter", f"{url} has {count(len(reader.read()), 'device')}.")
        except ReaderError as error:
            yield failed("dcgm.exporter", f"{error}.", "Start dcgm-exporter, or correct its URL.")
