"""What policies did to each run. The log is also their only memory.

users/UID/own/policy/RAWID/CLUSTER.RESTARTS.START.N.json       the run's action number N
users/UID/own/policy/RAWID/CLUSTER.RESTARTS.START.N.outcome    how it ended

An action is written before it is carried out, and only one pass can write a number. So two passes
never take the same step, and one that is killed leaves an action whose outcome is unknown.
"""

# Annotations are not postponed here: typing would compile each field's, and slow every command.
import json
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Literal, NamedTuple, TypedDict

from kempnerpulse.core.errors import KpulseError
from kempnerpulse.core.oversight_settings import LiveFinding

from .atomic import create_once
from .paths import Store, safe_name
from .user_index import make_user_directory

VERSION = 1
Step = Literal["warn", "warn-again", "cancel"]
Status = Literal["done", "failed", "unknown"]


class Action(TypedDict):
    """One step of a policy, with its evidence."""

    format_version: int
    unix_seconds: float
    step: Step
    finding: LiveFinding
    id: str
    raw_id: str
    cluster: str
    restart_count: int
    start_unix_seconds: float
    name: str
    user: str
    uid: int
    account: str | None
    gpus: int
    evidence: str
    idle_seconds: float
    sampled_until_unix_seconds: float
    suspended_seconds: float
    cancel_unix_seconds: float | None  # What a warning announced, if it announced a cancel.
    may_keep: bool  # The policy lets the owner keep the job, as its warnings say.
    recipient: str
    simulated: bool


class Outcome(TypedDict):
    """How an action ended."""

    unix_seconds: float
    error: str | None


class Logged(NamedTuple):
    """An action, and its outcome if one was written."""

    action: Action
    outcome: Outcome | None

    @property
    def error(self) -> str | None:
        return self.outcome["error"] if self.outcome else None

    @property
    def status(self) -> Status:
        if self.outcome is None:
            return "unknown"
        return "failed" if self.error else "done"


class RunLog:
    """The actions on one run, as they were when it was opened."""

    def __init__(
        self, store: Store, uid: int, cluster: str, raw_id: str, restart_count: int, start: int
    ) -> None:
        self._store = store
        self._uid = uid
        self._directory = store.user_directory(uid) / "policy" / safe_name(raw_id)
        self.name = f"{safe_name(cluster)}.{restart_count}.{start}"
        self.entries: list[Logged] = []
        for number in count():
            if not (logged := _read(self._path(number))):
                break
            self.entries.append(logged)

    def begin(self, action: Action, private: bool) -> bool:
        """Write the next action. False if another pass has written one meanwhile."""
        make_user_directory(self._store, self._uid, private)
        self._directory.mkdir(parents=True, exist_ok=True)
        if not create_once(self._path(len(self.entries)), json.dumps(action).encode()):
            return False
        self.entries.append(Logged(action, None))
        return True

    def finish(self, error: str | None) -> Logged:
        """Write the outcome of the action that `begin` wrote."""
        outcome = Outcome(unix_seconds=time.time(), error=error)
        path = self._path(len(self.entries) - 1).with_suffix(".outcome")
        create_once(path, json.dumps(outcome).encode())
        self.entries[-1] = self.entries[-1]._replace(outcome=outcome)
        return self.entries[-1]

    def _path(self, number: int) -> Path:
        return self._directory / f"{self.name}.{number}.json"


def actions_on_id(store: Store, uid: int, raw_id: str) -> list[Logged]:
    """The actions on all of one user's runs with this id, the oldest first."""
    paths = (store.user_directory(uid) / "policy" / safe_name(raw_id)).glob("*.json")
    return sorted(filter(None, map(_read, paths)), key=lambda one: one.action["unix_seconds"])


def all_actions(store: Store, since_unix_seconds: float) -> Iterator[Logged]:
    """The actions since a time, in no order. A user of a private site gets only their own."""
    users = store.root / "users"
    uids = [str(os.geteuid())]
    with suppress(PermissionError, FileNotFoundError):
        uids = list(filter(str.isdigit, os.listdir(users)))
    for uid in uids:
        for directory in (store.user_directory(int(uid)) / "policy").glob("*"):
            if directory.stat().st_mtime >= since_unix_seconds - 86400:  # Clocks may differ.
                for logged in filter(None, map(_read, directory.glob("*.json"))):
                    if logged.action["unix_seconds"] >= since_unix_seconds:
                        yield logged


def _read(path: Path) -> Logged | None:
    """The action in a file, or None if there is no file.

    A damaged one raises KpulseError: to take it for none could repeat a warning.
    """
    outcome = None
    try:
        action: Action = json.loads(path.read_bytes())
        with suppress(FileNotFoundError):
            outcome = json.loads(path.with_suffix(".outcome").read_bytes())
    except FileNotFoundError:
        return None
    except ValueError:
        raise KpulseError(
            f"The policy log is damaged at {path}. Remove {path.parent} to forget that job."
        ) from None
    if action["format_version"] > VERSION:
        raise KpulseError(f"{path} was written by a later release of kpulse. Upgrade this one.")
    return Logged(action, outcome)
