"""A simulated Slurm database behind the real `History`, whose records a test can change."""

import calendar
import math
import time

from kempnerpulse.sources.sacct.model import FROM_SLURM
from kempnerpulse.sources.sacct.query import History
from kempnerpulse.sources.slurm.client import SlurmUnavailable
from kempnerpulse.sources.slurm.node_state import NodeState


class SimulatedHistory:
    """The cluster "lab". `records` are its runs, and `queries` the options that sacct was given."""

    def __init__(self, monkeypatch, *records):
        self.records = list(records)
        self.queries = []
        self.down = False

        def connect(history, warn):
            history.cluster = "lab"
            history.has_accounting = True

        node = NodeState("n1", "MIXED", ["gpu"], 10, 8, 0, 0, 2, 0, "a100")
        monkeypatch.setattr(History, "__init__", connect)
        monkeypatch.setattr(History, "nodes", lambda _: [node])
        monkeypatch.setattr(History, "account_parents", lambda _: {"physics": "root"})
        monkeypatch.setattr(History, "usage_factors", lambda _: {})
        monkeypatch.setattr(History, "_query", self._query)

    def change(self, job_id, **fields):
        """Correct a job's records, as an admin might in the database."""
        self.records = [run._replace(**fields) if run.id == job_id else run for run in self.records]

    def _query(self, *options):
        if self.down:
            raise SlurmUnavailable("sacct failed: Connection refused")
        self.queries.append(options)
        given = dict(option.partition("=")[::2] for option in options)
        now = time.time()
        for run in self.records:
            if _matches(run, given):
                eligible = run.submit_unix_seconds
                yield run._replace(
                    eligible_unix_seconds=eligible, read_from=FROM_SLURM, read_unix_seconds=now
                )


def _matches(run, given):
    if "--jobs" in given:
        return not {run.id.partition("_")[0], run.raw_id}.isdisjoint(given["--jobs"].split(","))
    start, end = (
        calendar.timegm(time.strptime(given[name], "%Y-%m-%dT%H:%M:%S"))
        for name in ("--starttime", "--endtime")
    )
    return run.submit_unix_seconds <= end and start <= (run.end_unix_seconds or math.inf)
