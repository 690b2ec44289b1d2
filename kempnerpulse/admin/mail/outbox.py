"""Mail that waits until it can be sent, and is sent at most once.

waiting/KEY   a letter and its recipients
posted/KEY    an empty file, which shows that this letter was posted before

Whoever moves a letter out of waiting/ may send it. It goes back only if it certainly was not sent.
"""

from __future__ import annotations

import json
import os
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from kempnerpulse.archive.store.atomic import create_once, replacing
from kempnerpulse.archive.store.paths import safe_name
from kempnerpulse.views.mail.letter import Letter

from .transport import InDoubt, NotSent, SentInPart, Transport, undisturbed

_GIVE_UP_SECONDS = 5 * 86400  # As mail servers do.


class Outbox:
    """The letters in one directory."""

    def __init__(self, directory: Path) -> None:
        self._waiting = directory / "waiting"
        self._posted = directory / "posted"
        self._tried: set[Path] = set()

    def post(self, key: str, letter: Letter, recipients: Sequence[str]) -> bool:
        """Add a letter, unless one was ever posted under this key."""
        self._posted.mkdir(parents=True, exist_ok=True)
        with undisturbed():
            if is_new := create_once(mark := self._posted / safe_name(key), b""):
                try:
                    self.add(key, letter, recipients)
                except OSError:  # A full disk has room for the empty mark, but not for the letter.
                    mark.unlink()
                    raise
        return is_new

    def add(self, key: str, letter: Letter, recipients: Sequence[str]) -> None:
        """Add a letter, and keep no record of its key."""
        with replacing(self._waiting / safe_name(key)) as temporary:
            temporary.write_text(json.dumps({"recipients": recipients, **letter._asdict()}))

    def waiting(self) -> list[Path]:
        """The files of the letters that are not sent yet."""
        return sorted(self._waiting.glob("[!.]*"))

    def send_all(self, transport: Transport, retry: bool = True) -> list[str]:
        """Try to send each letter, and return a sentence for each that failed.

        Without `retry`, it passes over those that this object has tried before.
        """
        problems = []
        waiting = self.waiting()
        untried = [path for path in waiting if path not in self._tried]
        self._tried = set(waiting)
        for path in waiting if retry else untried:
            try:
                with undisturbed():
                    _send(path, transport)
            except FileNotFoundError:  # Another process has sent it.
                continue
            except InDoubt as error:
                problems.append(f"The mail {path.name} may not have been sent: {error}")
            except (NotSent, ValueError) as error:
                problems.append(f"The mail {path.name} {_keep_or_drop(path)}: {error}")
        return problems


def _send(path: Path, transport: Transport) -> None:
    fields = json.loads(path.read_text())
    recipients = fields.pop("recipients")
    claimed = path.with_name(f".{os.urandom(8).hex()}.sending")

    def claim() -> bool:
        path.rename(claimed)
        return True

    try:
        transport.send(Letter(**fields), recipients, claim)
    except SentInPart as error:
        posted = claimed.stat().st_mtime  # The five days count from it.
        with replacing(path) as temporary:
            temporary.write_text(json.dumps({"recipients": error.refused, **fields}))
            os.utime(temporary, (posted, posted))
        raise
    except NotSent:
        with suppress(FileNotFoundError):
            claimed.rename(path)
        raise
    finally:
        claimed.unlink(missing_ok=True)


def _keep_or_drop(path: Path) -> str:
    with suppress(FileNotFoundError):
        if path.stat().st_mtime < time.time() - _GIVE_UP_SECONDS:
            path.unlink()
            return "is given up after five days"
    return "waits for another try"
