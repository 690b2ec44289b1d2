"""The bytes that the node has received and sent on each kind of network.

Each function gives the two sums over the node's devices, or nothing if it has none that count.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress

from .collector import Roots
from .kernel_file import names_in, text_of

_INFINIBAND_WORD_BYTES = 4
_ARPHRD_ETHER = b"1"


def infiniband(roots: Roots) -> Sequence[float]:
    """Of all RDMA ports, whether they run InfiniBand or RoCE."""
    top = f"{roots.sys}/class/infiniband"
    ports = (
        f"{top}/{device}/ports/{port}"
        for device in names_in(top)
        for port in names_in(f"{top}/{device}/ports")
    )
    return _sums(map(infiniband_port, ports))


def infiniband_port(port: str) -> Sequence[float]:
    """Of one port. Old drivers keep their 64-bit counters apart, and some have none at all."""
    for pattern in ("counters_ext/port_{}_data_64", "counters/port_{}_data"):
        with suppress(OSError, ValueError):
            words = [int(text_of(f"{port}/{pattern.format(way)}")) for way in ("rcv", "xmit")]
            return [_INFINIBAND_WORD_BYTES * count for count in words]
    return ()


def slingshot(roots: Roots) -> Sequence[float]:
    """A lower bound: the cards count packets by size, and each is taken at its class's least."""
    top = f"{roots.sys}/class/cxi"
    return _sums(_slingshot_card(f"{top}/{card}/device/telemetry") for card in names_in(top))


def ethernet(roots: Roots) -> Sequence[float]:
    """Of the physical cards. Bridges, bonds and VLANs would count the same bytes again."""
    top = f"{roots.sys}/class/net"
    return _sums(_ethernet_card(f"{top}/{name}") for name in names_in(top))


def _slingshot_card(directory: str) -> Sequence[float]:
    totals: dict[str, float] = {}
    for name in names_in(directory):
        words = name.split("_")  # Such as hni_rx_ok_65_to_127.
        if len(words) > 3 and (words[0], words[2]) == ("hni", "ok") and words[3].isdigit():
            packets = int(text_of(f"{directory}/{name}").partition(b"@")[0])
            totals[words[1]] = totals.get(words[1], 0) + packets * int(words[3])
    return (totals["rx"], totals["tx"]) if {"rx", "tx"} <= totals.keys() else ()


def _ethernet_card(card: str) -> Sequence[float]:
    with suppress(OSError, ValueError):
        if os.path.exists(f"{card}/device") and text_of(f"{card}/type").strip() == _ARPHRD_ETHER:
            return [int(text_of(f"{card}/statistics/{way}_bytes")) for way in ("rx", "tx")]
    return ()


def _sums(devices: Iterable[Sequence[float]]) -> Sequence[float]:
    return [sum(column) for column in zip(*filter(None, devices), strict=True)]
