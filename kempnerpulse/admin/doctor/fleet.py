"""Checks of all nodes at once, from what they have put in the store."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Sequence

from kempnerpulse.analytics.fleet import NodeHealth, node_health
from kempnerpulse.analytics.workload import Workload
from kempnerpulse.archive.switch import is_on
from kempnerpulse.core import units
from kempnerpulse.core.config import Settings
from kempnerpulse.reports.wording import listed

from .check import Checks, Site, failed, ok, skipped, warning

_PERIOD_SECONDS = 7 * 86400
_MOST_NAMED = 10
_FIRST_RELEASE = "0.1"  # It writes no file of its own for a node.
_ALL_NODES = "`kpulse analyze nodes` lists every node."


def fleet(site: Site, settings: Settings) -> Checks:
    """Check the nodes, over the last seven days."""
    since = time.time() - _PERIOD_SECONDS
    with Workload(settings.store_path, since=since, config=site.config, warn=_ignore) as workload:
        yield from fleet_checks(workload)


def _ignore(_: str) -> None:
    """Drop a warning about a damaged job file, which `kpulse verify` names."""


def fleet_checks(workload: Workload) -> Checks:
    """Check the nodes, over a workload's period."""
    nodes = node_health(workload)
    if not is_on(workload.ledger.store):
        yield warning("nodes.switch", "kpulse is switched off.", "`kpulse switch on` ends that.")
    if not nodes:
        yield skipped("nodes", "No node has run a job lately, or written to the store.")
        return
    yield from _silent(nodes)
    yield from _spools(nodes)
    yield from _releases(nodes)
    yield from _coverage(nodes)
    yield from _gpus(nodes)


def _names(nodes: Sequence[NodeHealth]) -> str:
    return listed([one.node for one in nodes], _MOST_NAMED)


def _silent(nodes: Sequence[NodeHealth]) -> Checks:
    remedy = "Run `kpulse doctor` as root there: most often the store is not mounted."
    if missed := [one for one in nodes if one.has_missed_a_job]:
        message = f"{_names(missed)} ran jobs, sent no profile, and nothing since."
        yield failed("nodes.silent", message, remedy)
    if quiet := [one for one in nodes if one.silent_jobs and not one.has_missed_a_job]:
        jobs = listed(list(dict.fromkeys(job for one in quiet for job in one.silent_jobs)))
        message = f"No fresh samples come from {_names(quiet)}, of the running jobs {jobs}."
        yield warning("nodes.silent", message, f"Unless they have --kpulse=off, r{remedy[1:]}")
    if not missed and not quiet:
        yield ok("nodes.silent", f"None of {units.count(len(nodes), 'node')} is silent.")


def _spools(nodes: Sequence[NodeHealth]) -> Checks:
    if stuck := [one for one in nodes if one.kept_runs]:
        runs = units.count(sum(one.kept_runs or 0 for one in stuck), "run")
        yield failed(
            "nodes.spool",
            f"The spools of {_names(stuck)} hold {runs} that could not be delivered. "
            f"On {stuck[0].node}: {stuck[0].spool_cause}",
            "Mend the cause, and run `kpulse recover` there.",
        )
    else:
        yield ok("nodes.spool", "No node reports runs that it could not deliver.")


def _releases(nodes: Sequence[NodeHealth]) -> Checks:
    by_release = defaultdict(list)
    for one in nodes:
        if one.release or one.profiled_runs:
            by_release[one.release or _FIRST_RELEASE].append(one)
    if len(by_release) > 1:
        parts = [f"{name} on {_names(group)}" for name, group in sorted(by_release.items())]
        yield warning(
            "nodes.releases",
            f"Nodes last ran different releases: {'; '.join(parts)}.",
            "Upgrade the older ones. A node shows its new release after its next job.",
        )
    elif by_release:
        yield ok("nodes.releases", f"Every node last ran kpulse {next(iter(by_release))}.")


def _coverage(nodes: Sequence[NodeHealth]) -> Checks:
    if gaps := sorted(
        (one for one in nodes if one.has_gaps), key=lambda n: n.coverage_fraction or 0
    ):
        worst = f"{units.percent(gaps[0].coverage_fraction)} on {gaps[0].node}"
        message = f"Samples cover little of the jobs' time on {_names(gaps)}: only {worst}."
        yield warning("nodes.coverage", message, f"See kpulse.log in their spools. {_ALL_NODES}")
    elif seconds := sum(one.run_seconds for one in nodes):
        covered = units.percent(sum(one.covered_seconds for one in nodes) / seconds)
        yield ok("nodes.coverage", f"Samples cover {covered} of the jobs' time.")


def _gpus(nodes: Sequence[NodeHealth]) -> Checks:
    sick = [(status, one.node, uuid) for one in nodes for uuid, status in one.sick_gpus.items()]
    if not sick:
        yield ok("nodes.gpus", "No sampled GPU has shown a serious fault.")
        return
    named = listed(
        [f"{uuid} on {node} ({status})" for status, node, uuid in sorted(sick)], _MOST_NAMED
    )
    check = failed if min(sick)[0] == "CRIT" else warning
    remedy = "See dmesg and nvidia-smi or amd-smi there, and drain the node if the fault stands."
    yield check("nodes.gpus", f"Jobs saw serious faults of {named}.", remedy)
