"""What a cell of a dump means. A parser gets text that is not blank, and raises ValueError."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from kempnerpulse.core.slurm_syntax import parse_bytes, parse_duration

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
_MEMO_VALUES = 100_000
_LARGEST = 2**63 - 1  # What the ledger's integers hold.
_NO_VALUE = 0xFFFFFFFE  # Slurm's mark for "not set"; one more is "unlimited".
_PER_CPU_FLAG_BYTES = 2**31 << 20  # Old releases leak this bit into the mebibytes.
_GROUPED = re.compile(r"\d{1,3}(?:[,.' \xa0\u202f]\d{3})+")
_USUAL_DURATION = re.compile(r"(?:(?:(\d{1,6})-)?(\d\d):)?(\d\d):(\d\d(?:\.\d+)?)")
_SPELLED_DURATION = re.compile(
    r"(?:(\d+)(?:-| days?,? ))?(\d+):(\d\d)(?::(\d\d(?:[.,]\d+)?))?\s*([AP]M)?", re.IGNORECASE
)


class Memo(dict[str, Any]):
    """A parser that remembers: most cells of a dump repeat. A blank is None."""

    def __init__(self, parse: Callable[[str], object]) -> None:
        self._parse = parse

    def __missing__(self, cell: str) -> Any:
        if len(self) > _MEMO_VALUES:
            self.clear()
        stripped = cell.strip()
        value = self[cell] = self._parse(stripped) if stripped else None
        return value


class Tres(NamedTuple):
    cpus: int | None = None
    nodes: int | None = None
    memory_bytes: int | None = None
    gpus: int | None = None
    gpu_model: str | None = None


def _blank(text: str, expected: str) -> _T | None:
    """None for a word that stands for no value; anything else is unreadable."""
    if text.lower() not in _BLANKS:
        cut = "was cut short by sacct; dump with -P" if text.endswith("+") else ""
        raise ValueError(f"{text[:40]!r} {cut or 'is not ' + expected}")
    return None


def words(text: str) -> str:
    return text


def count(text: str) -> int | None:
    """Also `2K`, which is how sacct writes 2048 nodes, and a spreadsheet's `2,048`."""
    if text.isdecimal():
        number = int(text)
    elif _GROUPED.fullmatch(text):
        number = int(re.sub(r"\D", "", text))
    elif match := re.fullmatch(r"(\d{1,9}(?:\.\d+)?)K", text):
        number = round(float(match[1]) * 1024)
    elif match := re.fullmatch(r"(\d+)(?:[.,]00?|-\d+)", text):  # A range is --nodes=2-4.
        number = int(match[1])
    else:
        return _blank(text, "a count")
    if number > _NO_VALUE + 1:
        raise ValueError(f"{text[:40]!r} is too large")
    return number if number < _NO_VALUE else None


def small_count(text: str) -> int | None:
    """CPUs, nodes, tasks or GPUs."""
    number = count(text)
    if number is not None and number >= 2**31:
        raise ValueError(f"{text!r} is too large")
    return number


def seconds(text: str) -> float | None:
    number = count(text)
    return None if number is None else float(number)


def minutes(text: str) -> float | None:
    number = count(text)
    return None if number is None else number * 60.0


def cpu_time(text: str) -> float | None:
    """Slurm's three spellings, and what spreadsheets and data frames make of them."""
    if match := _USUAL_DURATION.fullmatch(text):
        days, hours, mins, secs = match.groups("0")
        return (int(days) * 24 + int(hours)) * 3600 + int(mins) * 60 + float(secs)
    if len(text) > 22:
        return _blank(text, "a duration")
    if "-" not in text and (value := parse_duration(text.replace(",", "."))) is not None:
        return value
    if not (match := _SPELLED_DURATION.fullmatch(text)):
        return _blank(text, "a duration")
    days, hours, mins, secs, half = match.groups()
    hour = int(hours) % 12 + 12 * (half.upper() == "PM") if half else int(hours)
    return ((int(days or 0) * 24 + hour) * 60 + int(mins)) * 60 + float(
        (secs or "0").replace(",", ".")
    )


def duration(text: str) -> float | None:
    """sacct writes these with hours, so a spreadsheet's `1:30` has lost one end or the other."""
    if text.count(":") == 1 and re.fullmatch(r"\d+:\d\d", text):
        raise ValueError(f"{text[:40]!r} may be hours and minutes or minutes and seconds")
    value = cpu_time(text)
    if value and value >= _NO_VALUE:
        raise ValueError(f"{text[:40]!r} is too long")
    return value


def size(text: str, default_unit: str = "") -> int | None:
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
    return _blank(text, "a size") if value is None or value > _LARGEST else value


def requested_memory(text: str) -> tuple[int, str] | None:
    """Bytes, and "c" if they are for each CPU, "n" for each node or "" for the job."""
    amount = text.rstrip("cn?")
    if not amount[:1].isdecimal():
        return _blank(text, "a size")
    value = size(amount, "M")
    if not value:  # 0 asks for all that the node has.
        return None
    if value >= _PER_CPU_FLAG_BYTES:
        return value - _PER_CPU_FLAG_BYTES, "c"
    return value, text[len(amount) :].strip("?")


def state(text: str) -> tuple[str, int | None] | None:
    """The state, and who cancelled the job."""
    word, _, rest = text.partition(" ")
    name = word.upper()
    if name.endswith("+"):
        name = next((known for known in STATES if known.startswith(name[:-1])), name)
    if name not in STATES and not re.fullmatch(r"[A-Z]+_[A-Z_]+|[A-Z]{7,}", word):
        return _blank(text, "a job state")
    uid = re.fullmatch(r"by (\d{1,10})", rest, re.IGNORECASE)
    if rest and not rest.lower().startswith(("b", "+")):
        return _blank(text, "a job state")
    return name, count(uid[1]) if uid else None


def exit_status(text: str) -> tuple[int, int] | None:
    """Code and signal. A spreadsheet takes `1:0` for a time of day."""
    match = re.fullmatch(r"(\d{1,3})(?::(\d{1,3})(?::00)?)?( AM)?", text)
    if not match:
        return _blank(text, "an exit code")
    return int(match[1]) % 12 if match[3] else int(match[1]), int(match[2] or 0)


def node_list(text: str) -> str | None:
    if text.startswith("None a"):
        return NO_NODES
    return _blank(text, "a node list") if text.endswith("+") or text in ("None", "(null)") else text


def _pairs(text: str) -> dict[str, str]:
    pairs = [item.strip().partition("=") for item in text.split(",")]
    if text.endswith("+") or not all(equals for _, equals, _ in pairs):
        _blank(text, "a list of TRES")
        return {}
    return {name: value for name, _, value in pairs}


def tres(text: str) -> Tres | None:
    if not (pairs := _pairs(text)):
        return None
    typed = {
        name[9:]: small_count(n) or 0 for name, n in pairs.items() if name.startswith("gres/gpu:")
    }
    return Tres(
        small_count(pairs.get("cpu", "")),
        small_count(pairs.get("node", "")),
        size(pairs.get("mem", ""), "M") or None,
        # The untyped count is the total: adding the typed ones counts each GPU twice.
        small_count(pairs["gres/gpu"]) if "gres/gpu" in pairs else sum(typed.values()),
        "+".join(sorted(model for model, n in typed.items() if n)) or None,
    )


def gres(text: str) -> Tres | None:
    """`gpu:a100:2`, from releases before 20.11."""
    if text.endswith("+"):
        return _blank(text, "a list of GRES")
    found = re.findall(
        r"(?:^|[,:])gpu(?::([^:,(]*[A-Za-z][^:,(]*))?(?::(\d{1,6}))?(?=$|[,(])", text
    )
    models = "+".join(sorted({model for model, _ in found if model}))
    return Tres(gpus=sum(int(n or 1) for _, n in found), gpu_model=models or None)


def usage(text: str) -> tuple[float | None, int | None] | None:
    """CPU seconds and bytes of memory in a TRESUsage field."""
    pairs = _pairs(text)
    return (cpu_time(pairs.get("cpu", "")), size(pairs.get("mem", ""))) if pairs else None
