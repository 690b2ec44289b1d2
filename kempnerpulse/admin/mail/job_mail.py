"""Turning Slurm's notices into mails: with the job's report, or plain if none comes in time."""

from __future__ import annotations

import json
import queue
import threading
import time
from pathlib import Path

from kempnerpulse.archive.store.paths import Store
from kempnerpulse.core.config import Settings, load_settings
from kempnerpulse.core.log import Log
from kempnerpulse.reports.choice import choose_job
from kempnerpulse.reports.find import find_reports
from kempnerpulse.reports.lookup import Missing
from kempnerpulse.reports.model import Report
from kempnerpulse.reports.running import has_more_to_run
from kempnerpulse.views.mail.letter import Letter
from kempnerpulse.views.mail.letters import report_letter

from .notices import Notice
from .outbox import Outbox
from .transport import Transport

_POLL_SECONDS = 0.5
_FIRST_RETRY_SECONDS = 5.0
_LONGEST_RETRY_SECONDS = 600.0
_LEAST_PATIENCE_SECONDS = 10.0  # With one look at the store, even after the notice's time is up.
_END_SLACK_SECONDS = 3600  # A run that ended this long before its notice is not what it is about.


class JobMail:
    """Serves one spool until it is empty."""

    def __init__(self, spool: Path, log: Log) -> None:
        self._spool = spool
        self._log = log
        self._outbox = Outbox(spool)
        self._look: threading.Thread | None = None
        self._retry_seconds = _FIRST_RETRY_SECONDS
        self._retry_at = 0.0

    def serve(self) -> None:
        """Return once every notice has been sent or given up."""
        while True:
            settings = load_settings()  # Afresh, so that a mended setting needs no restart.
            settings.require("mail")
            for path in sorted(self._spool.glob("notices/[!.]*")):
                notice: Notice = json.loads(path.read_text())
                if letter := self._letter(notice, settings):
                    recipients = [settings.mail.address_of(one) for one in notice["recipients"]]
                    self._outbox.add(path.name, letter, recipients)
                    path.unlink()
            self._send(settings)
            if not self._outbox.waiting() and not any(self._spool.glob("notices/[!.]*")):
                return
            time.sleep(_POLL_SECONDS)

    def _send(self, settings: Settings) -> None:
        """Send what waits. After a failure, only new letters are tried until a pause is over."""
        is_due = time.monotonic() >= self._retry_at
        problems = self._outbox.send_all(Transport(settings), retry=is_due)
        for problem in problems:
            self._log(problem)
        if problems and is_due:
            self._retry_at = time.monotonic() + self._retry_seconds
            self._retry_seconds = min(2 * self._retry_seconds, _LONGEST_RETRY_SECONDS)

    def _letter(self, notice: Notice, settings: Settings) -> Letter | None:
        """The notice's letter, or None while its report may still come."""
        plain = Letter(notice["subject"], f"{notice['subject']}\n", None)
        if not notice["job"]:
            return plain
        seconds_left = notice["unix_seconds"] + settings.mail.report_wait_seconds - time.time()
        try:
            reports = self._reports_in_time(notice, settings, seconds_left)
            if reports:
                return report_letter(notice["subject"], reports, settings.mail)
        except Exception as error:  # Whatever keeps the report away, the notice must go out.
            self._log(f"the mail on job {notice['job']} has no report: {error}")
            seconds_left = 0
        if seconds_left > 0:
            return None
        hint = f"\nIts report was not ready. Try: kpulse report {notice['job']}\n"
        return plain._replace(text=plain.text + hint)

    def _reports_in_time(
        self, notice: Notice, settings: Settings, seconds_left: float
    ) -> list[Report]:
        """The reports, read in a thread, since a store that hangs must not hold back a notice."""
        if self._look and self._look.is_alive():
            return []
        answers: queue.SimpleQueue[list[Report] | Exception] = queue.SimpleQueue()

        def look() -> None:
            try:
                answers.put(_reports(notice, settings, is_last_try=seconds_left <= 0))
            except Exception as error:
                answers.put(error)

        self._look = threading.Thread(target=look, daemon=True)
        self._look.start()
        self._look.join(max(seconds_left, _LEAST_PATIENCE_SECONDS))
        answer = [] if answers.empty() else answers.get()
        if isinstance(answer, Exception):
            raise answer
        return answer


def _reports(notice: Notice, settings: Settings, is_last_try: bool) -> list[Report]:
    """The job's reports once they are final. At the last try, those that there are."""
    job = notice["job"] or ""
    # Looking for the file first spares the controller a question at every try.
    if not Store(settings.store_path).entries(job):
        return []
    try:
        found = find_reports(job, settings, lambda _: None, notice["cluster"], for_people=True)
        runs = choose_job(found).runs
    except Missing:
        return []
    ends = [run["job"]["end_unix_seconds"] or 0 for run in runs]
    is_owners = all(notice["uid"] in (None, run["job"]["uid"]) for run in runs if run["profiled"])
    if not runs or not is_owners or max(ends) < notice["unix_seconds"] - _END_SLACK_SECONDS:
        return []
    return runs if is_last_try or not has_more_to_run(job, runs) else []
