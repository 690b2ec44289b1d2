"""The ways in which a source of GPU readings fails."""

from __future__ import annotations


class DriverUnavailable(Exception):
    """A vendor's driver is not on this node, or does not answer."""


class NumberingUnknown(Exception):
    """The node's files do not tell which device each of Slurm's numbers means."""

    def __init__(self, cause: str) -> None:
        super().__init__(f"Slurm's order of the GPUs is not known: {cause}")


class ReaderError(RuntimeError):
    """A source cannot be read. `remediation` says what to try, where that is known."""

    def __init__(self, message: str, remediation: str = "") -> None:
        super().__init__(message)
        self.remediation = remediation


class HostEngineUnavailableError(ReaderError):
    """DCGM's host engine does not answer."""


class DcgmStreamError(ReaderError):
    """`dcgmi dmon` failed, ended or hangs."""
