"""What a cell of a dump means.

Each parser gets text that is not empty. It gives None for a word that stands for no value, such as
`Unknown`, and raises ValueError for text that it cannot read.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Literal, NamedTuple, TypeVar

from kempnerpulse.core.slurm_syntax import count_gres, parse_bytes, parse_duration
from kempnerpulse.sources.text.times import hour_of_day

_T = TypeVar("_T")
NO_NODES = "None assigned"
STATES = (
    *("BOOT_FAIL", "CANCELLED", "COMPLETED", "COMPLETING", "DEADLINE", "FAILED", "NODE_FAIL"),
    *("OUT_OF_MEMORY", "PENDING", "PREEMPTED", "REQUEUED", "RESIZING", "REVOKED", "RUNNING"),
    *("SUSPENDED", "TIMEOUT"),
)
_BLANKS = frozenset(
    {"", "-", "n/a", "#n/a", "na", "nan", "null", "(null)", "none", "unknown"}
    | {"invalid", "unlimited", "infinite", "partition_limit"}
)
_MOST_CACHED_VALUES = 100_000
LARGEST_BYTES = 2**63 - 1  # What the ledger's integers hold.
NOT_SET = 0xFFFFFFFE  # Slurm's mark for "not set"; one more is "unlimited".
# Longer than 68 years is Slurm's "not set", or a negative time that has wrapped around.
_LONGEST_SECONDS = 2**31
_MOST_CPU_SECONDS = 1e13  # More is "not set" in 64 bits, even as microseconds.
_ENERGY = re.compile(r"(\d{1,20}(?:[.,]\d+)?)([KMGTP]?)")
_PER_CPU_FLAG_BYTES = 2**31 << 20  # Old releases leak this bit into the mebibytes.
_GROUPED = re.compile(r"\d{1,3}(?:[,.' \xa0\u202f]\d{3})+")
_USUAL_DURATION = re.compile(r"(?:(?:(\d{1,6})-)?(\d\d):)?(\d\d):(\d\d(?:\.\d+)?)")
_SPELLED_DURATION = re.compile(
    r"(?:(\d+)(?:-| days?,? ))?(\d+):(\d\d)(?::(\d\d(?:[.,]\d+)?))?\s*([AP]M)?", re.IGNORECASE
)


class CachedParser(dict[str, _T | None]):
    """A parser that is used as `parser[cell]` and remembers, since most cells of a dump repeat.

    An empty cell gives None.
    """

    def __init__(self, parse: Callable[[str], _T | None]) -> None:
        self._parse = parse

    def __missing__(self, cell: str) -> _T | None:
        if len(self) > _MOST_CACHED_VALUES:
            self.clear()
        stripped = cell.strip()
        value = self[cell] = self._parse(stripped) if stripped else None
        return value


class Tres(NamedTuple):
    """The resources in a list of TRES or GRES."""

    cpus: int | None = None
    nodes: int | None = None
    memory_bytes: int | None = None
    gpus: int | None = None
    gpu_model: str | None = None
    energy_joules: float | None = None
    billing: int | None = None
    shards: int | None = None


class TresUsage(NamedTuple):
    """What a TRESUsage column says was used."""

    cpu_seconds: float | None
    memory_bytes: int | None
    gpu_percent: int | None = None
    gpu_memory_bytes: int | None = None


class RequestedMemory(NamedTuple):
    """The memory that a job asked for, and what it asked for that much for."""

    size_bytes: int
    per: Literal["cpu", "node", "job"]


class JobState(NamedTuple):
    """A job's state as one word, and who cancelled the job if sacct says."""

    name: str
    cancelled_by_uid: int | None


class ExitStatus(NamedTuple):
    """How a job's script ended."""

    code: int
    signal: int


def _none_if_blank(text: str, expected: str) -> _T | None:
    """None for a word that stands for no value. Any other text is a ValueError."""
    if text.lower() in _BLANKS:
        return None
    if text.endswith("+"):
        raise ValueError(f"{text[:40]!r} was cut short by sacct; dump with -P")
    raise ValueError(f"{text[:40]!r} is not {expected}")


def words(text: str) -> str:
    """The text as it is."""
    return text


def count(text: str) -> int | None:
    """A whole number. It may be `2K`, as sacct writes 2048 nodes, or a spreadsheet's `2,048`."""
    if text.isdecimal():
        number = int(text)
    elif _GROUPED.fullmatch(text):
        number = int(re.sub(r"\D", "", text))
    elif match := re.fullmatch(r"(\d{1,9}(?:\.\d+)?)K", text):
        number = round(float(match[1]) * 1024)
    elif match := re.fullmatch(r"(\d+)(?:[.,]00?|-\d+)", text):  # A range is --nodes=2-4.
        number = int(match[1])
    else:
        return _none_if_blank(text, "a count")
    if number > NOT_SET + 1:
        raise ValueError(f"{text[:40]!r} is too large")
    return number if number < NOT_SET else None


def small_count(text: str) -> int | None:
    """A number of CPUs, nodes, tasks or GPUs, which must fit 32 bits."""
    number = count(text)
    if number is not None and number >= 2**31:
        raise ValueError(f"{text!r} is too large")
    return number


def seconds(text: str) -> float | None:
    """A duration in seconds, from a count of them."""
    number = count(text)
    return None if number is None else _unless_too_long(float(number), text)


def _unless_too_long(value_seconds: float, text: str) -> float:
    if value_seconds >= _LONGEST_SECONDS:
        raise ValueError(f"{text[:40]!r} is too long")
    return value_seconds


def allocated_cpu_seconds(text: str) -> float | None:
    """The seconds of `CPUTimeRAW`. It is seldom needed, so a bad cell is merely unknown."""
    return float(text) if re.fullmatch(r"[0-9]{1,15}", text) else None


def allocated_cpu_time(text: str) -> float | None:
    """The seconds of `CPUTime`. It is seldom needed, so a bad cell is merely unknown."""
    return parse_duration(text) if text.count(":") == 2 and len(text) < 24 else None


def minutes(text: str) -> float | None:
    """A duration in seconds, from a count of minutes."""
    number = count(text)
    return None if number is None else number * 60.0


def cpu_time(text: str) -> float | None:
    """Seconds of CPU time. A large job may really use more than Slurm's mark for "not set"."""
    value = _spelled_seconds(text)
    if value and (NOT_SET <= value < NOT_SET + 2 or value > _MOST_CPU_SECONDS):
        raise ValueError(f"{text[:40]!r} is Slurm's mark for no value")
    return value


def _spelled_seconds(text: str) -> float | None:
    """Seconds, from Slurm's three spellings and what spreadsheets and data frames make of them."""
    if match := _USUAL_DURATION.fullmatch(text):
        days, hours, mins, secs = match.groups("0")
        return (int(days) * 24 + int(hours)) * 3600 + int(mins) * 60 + float(secs)
    if len(text) > 22:
        return _none_if_blank(text, "a duration")
    if "-" not in text and (value := parse_duration(text.replace(",", "."))) is not None:
        return value
    if not (match := _SPELLED_DURATION.fullmatch(text)):
        return _none_if_blank(text, "a duration")
    days, hours, mins, secs, half = match.groups()
    whole_hours = int(days or 0) * 24 + hour_of_day(int(hours), half)
    return whole_hours * 3600 + int(mins) * 60 + float((secs or "0").replace(",", "."))


def duration(text: str) -> float | None:
    """Seconds, from an elapsed time or a limit.

    sacct writes these with hours, so a spreadsheet's `1:30` has lost one end or the other.
    """
    if text.count(":") == 1 and re.fullmatch(r"\d+:\d\d", text):
        raise ValueError(f"{text[:40]!r} may be hours and minutes or minutes and seconds")
    value = _spelled_seconds(text)
    return value and _unless_too_long(value, text)


def energy(text: str) -> float | None:
    """Joules, from `7200000` or `7.20M`. Slurm prints 0 or "not set" where it has no meter.

    Nothing is billed by it, so a bad cell is merely unknown.
    """
    match = _ENERGY.fullmatch(re.sub(r"\D", "", text) if _GROUPED.fullmatch(text) else text)
    if not match:
        return None
    joules = float(match[1].replace(",", ".")) * 1000.0 ** " KMGTP".index(match[2] or " ")
    return None if joules in (0, NOT_SET, NOT_SET + 1) or joules >= 2**60 else joules


def size(text: str, default_unit: str = "") -> int | None:
    """Bytes, from a size such as `1.5G`. A bare number is in `default_unit`, or else in bytes."""
    if text[-1:] == "K" and text[:-1].isdecimal():
        value: int | None = int(text[:-1]) << 10
    elif text.isdecimal() and not default_unit:
        value = int(text)
    elif len(text) < 32 and (default_unit or text[-1:].isalpha()):
        plain = text.replace(",", "" if _GROUPED.match(text) else ".").replace(" ", "")
        value = parse_bytes(plain.upper(), default_unit)
    elif _GROUPED.fullmatch(text) or re.fullmatch(r"\d+\.\d\d?", text):
        value = int(re.sub(r"\.\d\d?$|\D", "", text))
    else:
        value = None
    return _none_if_blank(text, "a size") if value is None or value > LARGEST_BYTES else value


def requested_memory(text: str) -> RequestedMemory | None:
    """A ReqMem cell: `4000Mc` is for each CPU, `4Gn` for each node and `16G` for the job."""
    amount = text.rstrip("cn?")
    if not amount[:1].isdecimal():
        return _none_if_blank(text, "a size")
    value = size(amount, "M")
    if not value:  # 0 asks for all that the node has.
        return None
    if value >= _PER_CPU_FLAG_BYTES:
        return RequestedMemory(value - _PER_CPU_FLAG_BYTES, "cpu")
    suffix = text[len(amount) :].strip("?")
    if suffix == "c":
        return RequestedMemory(value, "cpu")
    return RequestedMemory(value, "node" if suffix == "n" else "job")


def state(text: str) -> JobState | None:
    """A State cell, such as `CANCELLED by 1001`, or `OUT_OF_ME+` where sacct cut it short."""
    word, _, rest = text.partition(" ")
    name = word.upper()
    if name.endswith("+"):
        name = next((known for known in STATES if known.startswith(name[:-1])), name)
    if name not in STATES and not re.fullmatch(r"[A-Z]+_[A-Z_]+|[A-Z]{7,}", word):
        return _none_if_blank(text, "a job state")
    uid = re.fullmatch(r"by (\d{1,10})", rest, re.IGNORECASE)
    if rest and not rest.lower().startswith(("b", "+")):
        return _none_if_blank(text, "a job state")
    return JobState(name, count(uid[1]) if uid else None)


def exit_status(text: str) -> ExitStatus | None:
    """An ExitCode cell, such as `1:0`. A spreadsheet takes that for a time, and adds `:00 AM`."""
    match = re.fullmatch(r"(\d{1,3})(?::(\d{1,3})(?::00)?)?(?: (AM))?", text)
    if not match:
        return _none_if_blank(text, "an exit code")
    return ExitStatus(hour_of_day(int(match[1]), match[3]), int(match[2] or 0))


def node_list(text: str) -> str | None:
    """The nodes in Slurm's short form, or NO_NODES for a job that was given none."""
    if text.startswith("None a"):
        return NO_NODES
    if text.endswith("+") or text in ("None", "(null)"):
        return _none_if_blank(text, "a node list")
    return text


def _pairs(text: str) -> dict[str, str]:
    """The values in `cpu=8,mem=32G` by name. There are none in a blank."""
    pairs = [item.strip().partition("=") for item in text.split(",")]
    if text.endswith("+") or not all(equals for _, equals, _ in pairs):
        _none_if_blank(text, "a list of TRES")
        return {}
    return {name: value for name, _, value in pairs}


def tres(text: str) -> Tres | None:
    """The resources in a list such as `cpu=8,gres/gpu:a100=2,mem=32G,node=1`."""
    if not (pairs := _pairs(text)):
        return None
    gpus_by_model = {
        name.removeprefix("gres/gpu:"): small_count(value) or 0
        for name, value in pairs.items()
        if name.startswith("gres/gpu:")
    }
    return Tres(
        cpus=small_count(pairs.get("cpu", "")),
        nodes=small_count(pairs.get("node", "")),
        memory_bytes=size(pairs.get("mem", ""), "M") or None,
        # The count without a model is the total: adding the others would count each GPU twice.
        gpus=small_count(pairs["gres/gpu"]) if "gres/gpu" in pairs else sum(gpus_by_model.values()),
        gpu_model="+".join(sorted(model for model, gpus in gpus_by_model.items() if gpus)) or None,
        energy_joules=energy(pairs["energy"]) if "energy" in pairs else None,
        billing=count(pairs["billing"]) if "billing" in pairs else None,
        shards=count_gres(pairs, "shard") or 0,
    )


def gres(text: str) -> Tres | None:
    """The GPUs in a list such as `gpu:a100:2`, from Slurm before 20.11."""
    if text.endswith("+"):
        return _none_if_blank(text, "a list of GRES")
    # Some releases print a GRES by its number, which for "gpu" is its letters as an integer.
    text = re.sub(r"(^|,)7696487(?=:)", r"\1gpu", text)
    found = re.findall(
        r"(?:^|[,:])gpu(?::([^:,(]*[A-Za-z][^:,(]*))?(?::(\d{1,6}))?(?=$|[,(])", text
    )
    models = "+".join(sorted({model for model, _ in found if model}))
    return Tres(gpus=sum(int(n or 1) for _, n in found), gpu_model=models or None)


def tres_usage(text: str) -> TresUsage | None:
    """What a list such as `cpu=00:10:00,gres/gpuutil=90,mem=3G` says was used."""
    if not (pairs := _pairs(text)):
        return None
    return TresUsage(
        cpu_seconds=_unless_unset(cpu_time, pairs.get("cpu")),
        memory_bytes=size(pairs.get("mem", "")),
        gpu_percent=_unless_unset(small_count, pairs.get("gres/gpuutil")),
        gpu_memory_bytes=_unless_unset(size, pairs.get("gres/gpumem")),
    )


def _unless_unset(parse: Callable[[str], _T | None], text: str | None) -> _T | None:
    """One value of a list. Slurm's mark for "not set" there does not cost the list its others."""
    try:
        return parse(text) if text else None
    except ValueError:
        return None
