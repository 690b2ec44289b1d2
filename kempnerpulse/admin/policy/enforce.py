"""One pass of the policies over the running jobs."""

from __future__ import annotations

import time
from collections.abc import Iterator

from kempnerpulse.admin.mail.outbox import Outbox
from kempnerpulse.admin.mail.transport import InDoubt, Transport, undisturbed
from kempnerpulse.archive.store.atomic import as_service_account, make_directory
from kempnerpulse.archive.store.cluster_now import jobs_now
from kempnerpulse.archive.store.paths import Store
from kempnerpulse.archive.store.policy_log import Logged
from kempnerpulse.archive.switch import is_on
from kempnerpulse.core.config import Settings
from kempnerpulse.core.errors import KpulseError
from kempnerpulse.reports.policy_model import ActionRow, action_row
from kempnerpulse.sources.slurm.client import SlurmUnavailable
from kempnerpulse.sources.slurm.running_jobs import CancelInDoubt, cancel_job, query_running_jobs
from kempnerpulse.views.mail.letters import cancel_letter, warning_letter

from .sighting import Sighting, sightings

_POLL_SECONDS = 0.5


class Pass:
    """Takes the steps that are due. What goes wrong with one job joins `problems`.

    Slurm is always called as the caller, and the store is used as the service account.
    """

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._store = Store(settings.store_path)
        self.problems: list[str] = []

    def is_switched_on(self) -> bool:
        """False while the kill switch is off."""
        with as_service_account(self._settings):
            return is_on(self._store)

    def dry_run(self) -> list[ActionRow]:
        """What a pass would do now, and why it would leave each other idle job alone."""
        seen = self._look()
        beyond_cap = self._cancels(seen)[int(self._settings.policies.most_cancels_per_pass) :]
        rows = []
        for one in seen:
            why_not = one.decision.why_not
            if any(one is other for other in beyond_cap):
                why_not = "this pass has cancelled as many as policies.most_cancels_per_pass allows"
            row = action_row(one.action, "dry-run", why_not)
            if why_not:
                row["action"] = "none"
                row["recipient"] = None
            rows.append(row)
        return rows

    def run(self) -> Iterator[ActionRow]:
        """Warn and cancel, and yield each action as it is taken."""
        seen = self._look()
        transport = Transport(self._settings)
        for one in seen:
            if one.decision.step in ("warn", "warn-again") and self.is_switched_on():
                yield from _rows(self._warn(one, transport))
        cancels = self._cancels(seen)[: int(self._settings.policies.most_cancels_per_pass)]
        for one in self._once_sampled_again(cancels):
            if second := self._second_look(one):
                yield from _rows(self._cancel(second))
        with as_service_account(self._settings):
            self.problems += Outbox(self._store.mail).send_all(transport)

    def _look(self, raw_id: str | None = None) -> list[Sighting]:
        jobs = query_running_jobs(raw_id)
        with as_service_account(self._settings):
            return list(sightings(jobs, self._settings, self.problems))

    @staticmethod
    def _cancels(seen: list[Sighting]) -> list[Sighting]:
        """Those whose cancel is due, the most idle GPU time first."""
        due = [one for one in seen if one.decision.step == "cancel"]
        return sorted(due, key=lambda one: -one.action["idle_seconds"] * (one.action["gpus"] + 1))

    def _warn(self, one: Sighting, transport: Transport) -> Logged | None:
        """Send a warning. None if another pass did, or if it failed just as it did last time."""
        before = len(one.log.entries)

        def claim() -> bool:
            return one.log.begin(one.action, self._settings.private)

        with as_service_account(self._settings), undisturbed():
            try:
                letter = warning_letter(one.action, one.decision.policy, self._settings.mail)
                if not transport.send(letter, [one.action["recipient"]], claim):
                    return None
            except InDoubt as error:
                self.problems.append(f"Job {one.job.id} may not have been warned: {error}")
                return one.log.entries[-1]
            except KpulseError as error:
                self.problems.append(f"Job {one.job.id} was not warned: {error}")
                is_claimed = len(one.log.entries) > before
                is_repeat = before and one.log.entries[-1].error == str(error)
                if is_claimed or (not is_repeat and claim()):
                    return one.log.finish(str(error))
                return None
            return one.log.finish(None)

    def _once_sampled_again(self, waiting: list[Sighting]) -> Iterator[Sighting]:
        """Each job as soon as all its nodes have sent newer samples than it was judged on.

        A job whose samples go stale instead is dropped, so this ends within a few updates.
        """
        while waiting:
            with as_service_account(self._settings):
                latest = jobs_now(self._store, [one.job for one in waiting])
            still = []
            for one, now in zip(waiting, latest, strict=True):
                if not now.all_nodes:
                    continue
                judged = one.sampled_until.items()
                if all(now.fresh[node]["recent"]["until"] > until for node, until in judged):
                    yield one
                else:
                    still.append(one)
            if waiting := still:
                time.sleep(_POLL_SECONDS)

    def _second_look(self, first: Sighting) -> Sighting | None:
        """The job as it is now, if it is the same run and its cancel is still due."""
        for second in self._look(first.job.raw_id):
            if second.job.is_same_run(first.job) and second.decision.step == "cancel":
                return second if self.is_switched_on() else None
        return None

    def _cancel(self, one: Sighting) -> Logged | None:
        with undisturbed():
            with as_service_account(self._settings):
                if not one.log.begin(one.action, self._settings.private):
                    return None
            error = None
            try:
                cancel_job(one.job)
            except CancelInDoubt as doubt:
                self.problems.append(f"Job {one.job.id} may not have been cancelled: {doubt}")
                return one.log.entries[-1]
            except SlurmUnavailable as unavailable:
                error = str(unavailable)
                self.problems.append(f"Job {one.job.id} was not cancelled: {error}")
            with as_service_account(self._settings):
                logged = one.log.finish(error)
                if not error:
                    self._post_notice(one)
        return logged

    def _post_notice(self, one: Sighting) -> None:
        try:
            letter = cancel_letter(one.action, self._settings.mail)
            outbox = Outbox(make_directory(self._store.mail, private=True))
            key = f"cancel.{one.job.raw_id}.{one.log.name}"
            outbox.post(key, letter, [one.action["recipient"]])
        except KpulseError as error:
            self.problems.append(f"The owner of job {one.job.id} is not told of its end: {error}")


def _rows(logged: Logged | None) -> list[ActionRow]:
    if not logged:
        return []
    return [action_row(logged.action, logged.status, logged.error)]
