"""The settings that `kpulse calibrate` chooses, and how a sampler finds them in a store.

calibration/FINGERPRINT/current/table.json   the machine, its idle power, and a row per class
"""

from __future__ import annotations

import fcntl
import json
import os
import pwd
import stat
import threading
import zlib
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from typing import Any, NamedTuple

from kempnerpulse.core.config import Settings, personal_store
from kempnerpulse.core.log import Log
from kempnerpulse.sources.host.topology import AllocationClass, Topology, describe_machine

FORMAT = 1
MOST_WATTS = 10_000
# SCHED_IDLE is left out on purpose. On a saturated CPU it would wait for seconds, past the
# epilog's patience, and perhaps while it holds a driver lock that the job needs.
CHOICES: dict[str, tuple[object, ...]] = {
    "placement": ("any", "last", "first"),
    "scheduling": ("normal", "batch"),
    "slow_seconds": (10, 20, 30),
}

UNUSABLE = OSError, LookupError, RecursionError, ValueError

_LARGEST_TABLE_BYTES = 1 << 18


class Tuning(NamedTuple):
    """The settings that a calibration chooses among. The defaults are the built-in ones."""

    placement: str = "any"  # Which of the allocation's CPUs the sampler runs on.
    scheduling: str = "normal"  # Of the thread that reads the host. GPU threads are always batch.
    slow_seconds: float = 10  # Between readings of what rarely changes or costs much.

    def place(self, cpus: frozenset[int]) -> frozenset[int]:
        """Those of the job's CPUs on which the sampler runs."""
        if self.placement == "any":
            return cpus
        return frozenset({min(cpus) if self.placement == "first" else max(cpus)})


class IdlePower(NamedTuple):
    """What the node's CPUs and memory draw when nothing runs. None is unknown."""

    cpu_watts: float | None = None
    memory_watts: float | None = None

    @classmethod
    def checked(cls, values: Mapping[str, Any]) -> IdlePower:
        idle = cls(values["cpu_watts"], values["memory_watts"])
        if not all(w is None or (type(w) in (int, float) and 0 <= w < MOST_WATTS) for w in idle):
            raise ValueError(f"{values} is no idle power")
        return idle


class Table(NamedTuple):
    """One machine's published results, checked."""

    rows: dict[AllocationClass, Tuning]
    idle: IdlePower

    @classmethod
    def checked(cls, document: Any, machine: Mapping[str, object]) -> Table:
        try:
            if document["format"] != FORMAT or document["machine"] != machine:
                raise ValueError("it is of another machine or another version of kpulse")
            rows = dict(map(_checked_row, document["rows"].values()))
            return cls(rows, IdlePower.checked(document["idle"]))
        except (AttributeError, LookupError, TypeError) as error:
            raise ValueError(f"it is damaged ({error!r})") from None

    def row_for(self, allocation: AllocationClass) -> Tuning | None:
        """The row of this class, else of the smallest that holds it."""
        holding = [measured for measured in self.rows if measured.holds(allocation)]
        return self.rows[min(holding)] if holding else None


def _checked_row(row: Any) -> tuple[AllocationClass, Tuning]:
    allocation = AllocationClass(*(row["allocation"][name] for name in AllocationClass._fields))
    chosen = {name: row["settings"][name] for name in CHOICES}
    if not all(type(number) is int and number > 0 for number in allocation):
        raise ValueError(f"{row['allocation']} is no allocation")
    if not all(value in CHOICES[name] for name, value in chosen.items()):
        raise ValueError(f"{chosen} are not settings of the sampler")
    return allocation, Tuning(**chosen)


def fingerprint(machine: Mapping[str, object]) -> str:
    """A short name for a kind of machine. It may collide, so the table repeats the description."""
    return f"{zlib.crc32(json.dumps([FORMAT, machine], sort_keys=True).encode()):08x}"


class Lookup:
    """Finds the published calibration, in a thread that nothing waits for: a store may hang.

    A mount may even ignore SIGKILL. So the samplers that share a `spool` take turns: one that is
    stuck keeps the lock, and the others wait for it where their exit can end the wait.
    """

    def __init__(self, settings: Settings, log: Log, spool: str | None = None) -> None:
        self.done = False
        self._settings, self._log = settings, log
        self._tables: dict[str, Table] = {}
        self._topology = Topology()
        with suppress(RuntimeError):  # No thread to be had: the built-in settings will do.
            threading.Thread(target=self._take_turn, args=[spool], daemon=True).start()

    @property
    def idle(self) -> IdlePower:
        known = (table.idle for table in self._tables.values() if table.idle != IdlePower())
        return next(known, IdlePower())

    def choose(self, cpus: frozenset[int]) -> tuple[Tuning, str]:
        """The settings for an allocation so far, and where they come from."""
        for source, table in self._tables.items():
            if row := table.row_for(self._topology.classify(cpus)):
                return row, source
        return Tuning(), "built-in"

    def _take_turn(self, spool: str | None) -> None:
        with ExitStack() as turn:
            with suppress(OSError):
                if spool:
                    lock = os.open(f"{spool}/calibration.lock", os.O_WRONLY | os.O_CREAT, 0o600)
                    turn.callback(os.close, lock)
                    fcntl.flock(lock, fcntl.LOCK_EX)
            self._read_all()

    def _read_all(self) -> None:
        root = os.geteuid() == 0
        stores = {} if root else {"personal": personal_store()}
        if root or self._settings.store:
            stores["site"] = self._settings.store_path
        for source, store in stores.items():
            try:
                if os.path.isdir(f"{store}/calibration"):
                    self._tables = self._tables | {source: self._read(store)}
            except FileNotFoundError:
                pass
            except UNUSABLE as error:
                self._log(f"ignoring the calibration in {store}: {error}")
        self.done = True

    def _read(self, store: str) -> Table:
        self._topology = Topology.read()
        return read_table(store, self._topology, self._settings.user)


def read_table(store: str, topology: Topology, account: str | None) -> Table:
    """This machine's table. FileNotFoundError if there is none; one of `UNUSABLE` if it is bad."""
    machine = describe_machine(topology)
    path = f"{store}/calibration/{fingerprint(machine)}/current/table.json"
    # A link could lead root to a device, which merely opening can set off.
    with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW), "rb") as file:
        status = os.fstat(file.fileno())
        if status.st_mode & stat.S_IWOTH or not _is_trusted_writer(status.st_uid, store, account):
            raise ValueError("someone other than the store's keeper could have written it")
        return Table.checked(json.loads(file.read(_LARGEST_TABLE_BYTES)), machine)


def _is_trusted_writer(uid: int, store: str, account: str | None) -> bool:
    """Whether this user may write the store's calibration: root, we, its owner or its account."""
    if uid in (0, os.geteuid(), os.stat(store).st_uid):
        return True
    return account is not None and uid == pwd.getpwnam(account).pw_uid
