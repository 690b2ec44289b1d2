"""What a GPU vendor is. docs/gpus.md shows how to add one.

A vendor finds its devices, says which of them are a job's, and names the sources that read them.
Each source opens a reader, which gives rows in the canonical order and units. The sampler calls
all of this from threads of its own, so a call may block, but may use only the standard library.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple, ParamSpec, Protocol, TypeVar, runtime_checkable

from kempnerpulse.core.config import GpuSettings
from kempnerpulse.core.record_terms import Provenance

from .device import Device

P = ParamSpec("P")
T = TypeVar("T")


class GpuRow(NamedTuple):
    """One reading of one device. Whoever receives it may change its `values`."""

    values: list[float]  # One for each of STORED_FIELDS, in its unit. NaN is "not measured".
    monotonic_seconds: float
    wallclock_seconds: float
    window_microseconds: float = 0  # The time that its means cover; 0 if all are of one moment.
    freshness_microseconds: float = 0  # How old it was when it was read.
    error: str | None = None  # Why values are missing that the device normally gives.
    lost: bool = False  # The driver says that it can no longer reach it. `error` is set too.


class GpuReader(Protocol):
    """An open source. If it raises, the sampler closes it, records a gap and opens another."""

    def read(self, slow: bool, last: bool) -> Sequence[GpuRow | None]:
        """A row for each device, or None for one that gave none. Empty if there is nothing new.

        `slow` asks also for what rarely changes or costs much. A `last` read is slow too, and must
        leave out whatever has to be waited for, since the epilog is waiting.
        """

    def processes(self, device: Device) -> Mapping[int, float | None] | None:
        """The MiB that each process holds on a device, by pid. None if it cannot tell."""

    def close(self) -> None:
        """Let go of the devices."""


@runtime_checkable
class CostlyEnergy(Protocol):
    """A `GpuReader` whose energy counter costs so much that most ticks should do without it."""

    def read_without_energy(self) -> Sequence[GpuRow | None]:
        """As a `read` that is not slow, but with no energy of the devices that gave their power."""


class GpuSource(NamedTuple):
    """One way to read a job's devices."""

    name: str  # In the report's gaps, and the `source` attribute of the datasets it supplies.
    provenance: Provenance
    open: Callable[[], GpuReader]
    pause_seconds: float = 0  # The least time between two readings.
    release: Callable[[], None] | None = None  # Frees what its readers share, after the last one.


class VendorWords(NamedTuple):
    """What messages call a vendor's things."""

    maker: str  # "NVIDIA"
    interface: str  # What its first source reads: "NVML"
    check_command: str  # Shows whether the driver works: "nvidia-smi"
    list_command: str  # Lists the devices: "nvidia-smi -L"
    activity_remedy: str = ""  # How to get SM activity where the first source lacks it, if at all.


class CallTimer(Protocol):
    """Gives a function that does what `call` does, and notes its time under `name`."""

    def __call__(self, name: str, call: Callable[P, T]) -> Callable[P, T]: ...


class GpuVendor(Protocol):
    """All that kpulse knows of one maker's GPUs. A vendor's class derives from this one."""

    name: str  # In journals, and its key in core/gpu_models.py.
    words: VendorWords

    def session(self) -> AbstractContextManager[str]:
        """Keep the driver loaded, and give its version. It raises DriverUnavailable without one."""

    def devices(self) -> Sequence[Device]:
        """Every device that this process may open, with each board before its instances."""

    def allocated(self, env: Mapping[str, str], devices: Sequence[Device]) -> Sequence[Device]:
        """The devices of the job whose prolog was given `env`.

        It never guesses: where Slurm's numbers cannot be told, it raises NumberingUnknown.
        """

    def visible(self, env: Mapping[str, str], devices: Sequence[Device]) -> Sequence[Device]:
        """The devices that a command can use if it is started with `env`."""

    def sources(
        self, devices: Sequence[Device], settings: GpuSettings, spool: str | None
    ) -> Sequence[GpuSource]:
        """The ways to read these devices, of which the first leads and the others fill its holes.

        `spool` is a directory that the node's samplers share, or None outside the hooks.
        """

    def may_be_here(self) -> bool:
        """False if the node surely has none of its GPUs. Messages then leave this vendor out."""
        return True

    def time_calls(self, timed: CallTimer) -> bool:
        """Have a calibration time each call to the driver. If False, it times whole readings."""
        return False
