"""A GPU or a slice of one, as every vendor describes it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple


class Device(NamedTuple):
    """A whole GPU, or one instance of a GPU that is divided, as with MIG.

    An instance has its board's index, minor number and bus id.
    """

    index: int  # type: ignore[assignment]
    uuid: str
    model: str
    minor: int | None = None  # Of its device file, by which gres.conf names it.
    bus_id: str = ""
    board: Device | None = None  # None for a whole GPU.
    gpu_instance: int | None = None
    compute_instance: int | None = None
    board_share: float = 1.0  # How much of the board's power and energy is this device's.
    shared: bool = False  # Other compute instances use the same GPU instance.
    simulated: bool = False

    @property
    def board_uuid(self) -> str:
        """The UUID of the whole GPU that this is, or is a part of."""
        return (self.board or self).uuid


def schedulable(devices: Sequence[Device]) -> list[Device]:
    """The devices that a job can be given: all but the boards that are divided into instances."""
    divided = {device.board for device in devices}
    return [device for device in devices if device not in divided]
