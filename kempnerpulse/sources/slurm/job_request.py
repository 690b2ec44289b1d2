"""How a job asked for its resources, as the controller remembers it for some minutes."""

from __future__ import annotations

import re
from typing import NamedTuple

from kempnerpulse.core.slurm_records import GpuOption, MemoryOption, Request
from kempnerpulse.core.slurm_syntax import count_hosts, parse_bytes, parse_duration, parse_int

from .options import options_of_script
from .process import run_slurm

_TIMEOUT_SECONDS = 5
# The controller has --gres and --gpus-per-node in one field. Of several, the first counts here.
_GPU_FIELDS: dict[str, GpuOption] = {
    "TresPerTask": "--gpus-per-task",
    "TresPerSocket": "--gpus-per-socket",
    "TresPerNode": "--gres",
    "TresPerJob": "--gpus",
}
_GPU = re.compile(r"gpu(?::(?!\d+$)([\w.+-]+))?(?::(\d+))?")


class ControllerRecord(NamedTuple):
    """What `scontrol show job` has beyond the queue's entry."""

    request: Request
    highest_step_exit_code: int | None


def query_record(raw_id: str) -> ControllerRecord | None:
    """The controller's record of a job. Raises SlurmUnavailable if it does not give one."""
    command = "scontrol", "--details", "show", "job", raw_id
    return parse_record(run_slurm(*command, timeout_seconds=_TIMEOUT_SECONDS), raw_id)


def query_script_options(raw_id: str) -> list[str]:
    """The resource options in a job's script. Raises SlurmUnavailable if that is gone."""
    command = "scontrol", "write", "batch_script", raw_id, "-"
    return options_of_script(run_slurm(*command, timeout_seconds=_TIMEOUT_SECONDS))


def parse_record(text: str, raw_id: str) -> ControllerRecord | None:
    """One job's record in scontrol's output, which for an array's own number lists every task."""
    records = re.split(r"(?m)^(?=JobId=)", text)
    record = next((one for one in records if one.startswith(f"JobId={raw_id} ")), "")
    fields = _fields(record)
    if "BatchFlag" not in fields:
        return None
    memory_option, memory_bytes = _memory(fields)
    request = Request(
        interactive=fields["BatchFlag"] == "0",
        tasks_per_node=parse_int(fields.get("NtasksPerN:B:S:C", "").partition(":")[0]) or None,
        tasks_per_gpu=parse_int(fields.get("NtasksPerTRES")) or None,
        cpus_per_task=parse_int(fields.get("CPUs/Task")),
        cpus_per_gpu=_per_gpu(fields.get("CpusPerTres", "")),
        gpu_option=None,
        gpu_type=None,
        gpu_count=None,
        other_gres=[
            name for name in _gres(fields.get("TresPerNode", "")) if not _GPU.fullmatch(name)
        ],
        memory_option=memory_option,
        memory_bytes=memory_bytes,
        exclusive=fields.get("OverSubscribe") == "NO" or fields.get("Exclusive") == "NODE",
        required_nodes=count_hosts(fields.get("ReqNodeList", "").replace("(null)", "")),
        least_time_seconds=parse_duration(fields.get("TimeMin", "")),
        script_options=None,
        command_options=None,
    )
    _add_gpus(request, fields)
    exit_code = parse_int(fields.get("DerivedExitCode", "").partition(":")[0])
    return ControllerRecord(request, exit_code)


def _fields(record: str) -> dict[str, str]:
    """A record's values by name, without the lines whose free text could pass for other fields."""
    free_text = r"(?m)^(JobId|\s*(Command|WorkDir|\w*Comment|Std\w+|Extra|SubmitLine))=.*"
    fields: dict[str, str] = {}
    for word in re.sub(free_text, "", record).split():
        name, _, value = word.replace("NtasksPerTRES:", "NtasksPerTRES=").partition("=")
        fields.setdefault(name, value)
    return fields


def _gres(text: str) -> list[str]:
    """The items of a list as --gres spells them. Releases differ in prefix and separator."""
    items = (re.sub(r"^gres[:/]", "", item).replace("=", ":") for item in text.split(","))
    return [item for item in items if re.fullmatch(r"[\w.+:-]+", item)]


def _per_gpu(text: str) -> int | None:
    counts = (parse_int(match[2]) for match in map(_GPU.fullmatch, _gres(text)) if match)
    return next(counts, None)


def _memory(fields: dict[str, str]) -> tuple[MemoryOption | None, int | None]:
    if mebibytes := _per_gpu(fields.get("MemPerTres", "")):
        return "--mem-per-gpu", mebibytes * 2**20
    if "MinMemoryCPU" in fields:
        return "--mem-per-cpu", parse_bytes(fields["MinMemoryCPU"])
    if "MinMemoryNode" in fields:
        return "--mem", parse_bytes(fields["MinMemoryNode"])
    return None, None


def _add_gpus(request: Request, fields: dict[str, str]) -> None:
    for field, option in _GPU_FIELDS.items():
        if gpus := [match for match in map(_GPU.fullmatch, _gres(fields.get(field, ""))) if match]:
            request["gpu_option"] = option
            if len(gpus) == 1:
                request["gpu_type"] = gpus[0][1]
                request["gpu_count"] = int(gpus[0][2] or 1)
            return
