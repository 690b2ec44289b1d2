"""The GPU vendors, each by the name of its folder in this directory.

A folder's `vendor.py` has a `VENDOR`. The simulator is not listed, so that only a caller that
asks for it by name gets simulated readings.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from importlib import import_module
from typing import NamedTuple

from .device import Device
from .errors import DriverUnavailable
from .vendor import GpuVendor

VENDORS = ("nvidia", "amd")


class NodeGpus(NamedTuple):
    """A node's devices, and their vendor."""

    vendor: GpuVendor
    devices: Sequence[Device]
    driver_version: str | None  # None if the driver does not start, though devices are listed.


def load_vendors() -> Iterator[GpuVendor]:
    """Each of `VENDORS`, imported only when its turn comes."""
    for name in VENDORS:
        yield import_module(f".{name}.vendor", __package__).VENDOR


@contextmanager
def find_gpus(vendors: Iterable[GpuVendor]) -> Iterator[NodeGpus | None]:
    """The devices of the first vendor that has any here, or None.

    Its driver stays loaded meanwhile, since each fresh start of one can take seconds.
    """
    for vendor in vendors:
        with ExitStack() as stack:
            version = None
            with suppress(DriverUnavailable):  # Another of its sources may still work.
                version = stack.enter_context(vendor.session())
            if devices := vendor.devices():
                yield NodeGpus(vendor, devices, version)
                return
    yield None
