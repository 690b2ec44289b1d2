"""Parsers for Slurm's lists, durations and sizes. What cannot be read gives None."""

from __future__ import annotations

import re

_UNIT_BYTES = {unit: 1024**power for power, unit in enumerate("KMGTP", 1)}
_RANGES = re.compile(r",*(?:\d{1,9}(?:-\d{1,9})?(?:,+|$))+")
_MOST_HOSTS = 1_000_000
_MOST_DIMENSIONS = 16


def expand_hostlist(text: str) -> list[str]:
    """The names in a host list such as `n[01-03,7],gpu1`, or the files in `/dev/nvidia[0-3]`.

    An item that is no valid range, or would give over a million names, stays as it is written.
    """
    if text.isalnum():  # One host, as most jobs have.
        return [text]
    names: list[str] = []
    for item in re.findall(r"(?:[^,\[]|\[[^\]]*\])+", text):
        ranges = re.findall(r"\[([\d,-]+)\]", item)
        valid = len(ranges) <= _MOST_DIMENSIONS and all(map(_RANGES.fullmatch, ranges))
        names += _expand(item) if valid and 0 < count_hosts(item) <= _MOST_HOSTS else [item]
    return names


def _expand(item: str) -> list[str]:
    match = re.fullmatch(r"(.*?)\[([\d,-]+)\](.*)", item)
    if not match:
        return [item]
    head, ranges, tail = match.groups()
    names = []
    for piece in filter(None, ranges.split(",")):
        first, _, last = piece.partition("-")
        for number in range(int(first), int(last or first) + 1):
            names += [f"{head}{number:0{len(first)}d}{rest}" for rest in _expand(tail)]
    return names


def count_hosts(text: str) -> int:
    """How many names a host list holds, without making them."""
    total = 0
    for item in re.findall(r"(?:[^,\[]|\[[^\]]*\])+", text):
        names = 1
        for ranges in re.findall(r"\[([\d,-]+)\]", item):
            pieces = re.findall(r"(\d{1,9})(?:-(\d{1,9}))?", ranges)
            names *= sum(max(int(last or first) - int(first) + 1, 0) for first, last in pieces)
        total += names
    return total


def expand_counts(text: str) -> list[int]:
    """The numbers in a list with repeats: [4, 4, 8] for `4(x2),8`."""
    pairs = re.findall(r"(\d+)(?:\(x(\d+)\))?", text)
    return [int(count) for count, times in pairs for _ in range(int(times or 1))]


def parse_int(text: str | None) -> int | None:
    """The number in a text of ASCII digits, and None for anything else, such as `N/A`."""
    return int(text) if text and text.isascii() and text.isdigit() else None


def parse_duration(text: str) -> float | None:
    """The seconds in `[days-][hours:]minutes:seconds[.fraction]`."""
    match = re.fullmatch(r"(?:(\d+)-)?(?:(\d+):)?(\d+):(\d+(?:\.\d+)?)", text)
    if not match:
        return None
    days, hours, minutes, seconds = (float(part or 0) for part in match.groups())
    return ((days * 24 + hours) * 60 + minutes) * 60 + seconds


def parse_bytes(text: str, default_unit: str = "M") -> int | None:
    """The bytes in a size such as `4G`. Slurm's units are powers of 1024."""
    match = re.fullmatch(r"(\d+(?:\.\d+)?)([KMGTP]?)", text)
    return round(float(match[1]) * _UNIT_BYTES[match[2] or default_unit]) if match else None


def parse_tres(text: str) -> dict[str, str]:
    """The value of each name in a TRES list such as `cpu=4,mem=8G`."""
    return dict(item.split("=", 1) for item in text.split(",") if "=" in item)


def count_gpus(tres: dict[str, str]) -> int | None:
    """The GPUs in a TRES list."""
    return count_gres(tres, "gpu")


def count_gres(tres: dict[str, str], kind: str) -> int | None:
    """How many of one GRES a TRES list has: the untyped total, else the sum of the typed counts.

    Adding both would count each twice.
    """
    if f"gres/{kind}" in tres:
        return parse_int(tres[f"gres/{kind}"])
    typed = [parse_int(n) or 0 for name, n in tres.items() if name.startswith(f"gres/{kind}:")]
    return sum(typed) if typed else None
