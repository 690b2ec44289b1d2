"""Sets of CPUs, as the kernel writes them."""

from collections.abc import Iterable


def parse_cpu_list(text: str) -> frozenset[int]:
    """The CPUs of a list as the kernel writes it, such as 0-3,8."""
    ranges = [piece.split("-") for piece in text.split(",") if piece]
    return frozenset(cpu for ends in ranges for cpu in range(int(ends[0]), int(ends[-1]) + 1))


def cpu_list(cpus: Iterable[int]) -> str:
    """CPUs as the kernel lists them."""
    ranges: list[list[int]] = []
    for cpu in sorted(cpus):
        if ranges and ranges[-1][1] == cpu - 1:
            ranges[-1][1] = cpu
        else:
            ranges.append([cpu, cpu])
    return ",".join(str(first) if first == last else f"{first}-{last}" for first, last in ranges)
