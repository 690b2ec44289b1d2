"""The decision of a policy, over random lives of a job, against the rules that are promised."""

import random
from collections import Counter

import pytest

from kempnerpulse.admin.policy.decide import Candidate, Taken, decide
from kempnerpulse.core.oversight_settings import Policy

CANCELLING = Policy("idle-gpu", 60, cancel_after_minutes=120)
JOB = Candidate(
    "ada", "physics", "gpu", "normal", None, "train", True, False, True, False, 0, 1, None
)


def idle(since, until, worked=True):
    node = {"until": until, "gpus": 1, "last_step": None, "gpu_worked": worked}
    node |= dict.fromkeys(("host_idle_since", "gpu_idle_since", "gpu_stuck_since"), since)
    return [node | {"host_worked": worked}]


def steps(policies, job=JOB, minutes=range(5, 300, 5), **changes):
    """The minute and the step of each action on a job that is idle from minute 0 on."""
    log, taken = [], []
    for minute in minutes:
        now = job._replace(nodes=idle(0, 60 * minute), **changes)
        decision = decide(policies, now, log, 60 * minute)
        if decision and decision.step:
            log.append(Taken.of(decision, decision.step, now, 60 * minute))
            taken.append((minute, decision.step))
            if decision.step == "cancel":
                break
    return taken


@pytest.mark.parametrize(
    ("policies", "expected"),
    [
        ([CANCELLING], [(60, "warn"), (120, "cancel")]),
        ([Policy("idle-gpu", 60)], [(60, "warn")]),
        ([Policy("idle-gpu", 60, 105, 120)], [(60, "warn"), (105, "warn-again"), (120, "cancel")]),
        ([Policy("idle-start", 60, None, 120)], []),  # It has worked.
        ([CANCELLING._replace(partitions=("cpu",))], []),
        # A second policy says nothing that the first has said, but does announce an earlier cancel.
        ([CANCELLING, Policy("hang", 70, None, 200)], [(60, "warn"), (120, "cancel")]),
        ([Policy("hang", 30), CANCELLING], [(30, "warn"), (60, "warn"), (120, "cancel")]),
        # No mail says that it will not be cancelled, or only later, after one that announced it.
        (
            [Policy("hang", 30, 105), CANCELLING],
            [(30, "warn"), (60, "warn"), (120, "cancel")],
        ),
        (
            [Policy("hang", 30, 105, 200), CANCELLING],
            [(30, "warn"), (60, "warn"), (120, "cancel")],
        ),
        (
            [CANCELLING._replace(exempt_partitions=("gpu",)), Policy("idle-gpu", 90, None, 200)],
            [(90, "warn"), (200, "cancel")],
        ),
    ],
)
def test_steps_come_at_their_minutes(policies, expected):
    assert steps(policies) == expected


@pytest.mark.parametrize(
    ("settings", "facts"),
    [
        ({"exempt_users": ("ada",)}, {}),
        ({"exempt_accounts": ("physics",)}, {}),
        ({"exempt_partitions": ("gpu",)}, {}),
        ({"exempt_qos": ("normal",)}, {}),
        ({"exempt_reservations": ("course",)}, {"reservation": "course"}),
        ({"allow_keep": True}, {"asks_to_be_kept": True}),
        ({}, {"is_running": False}),
        ({}, {"is_heterogeneous": True}),
        ({}, {"gpus": 2}),  # Its node knows of only one.
    ],
)
def test_an_exempt_job_is_left_alone(settings, facts):
    assert steps([CANCELLING._replace(**settings)], **facts) == []


def test_keeping_a_job_needs_the_sites_leave():
    assert steps([CANCELLING], asks_to_be_kept=True) == [(60, "warn"), (120, "cancel")]


@pytest.mark.parametrize("facts", [{"is_batch": False}, {"name": "sys/dashboard/jupyter"}])
def test_an_interactive_job_gets_its_allowance(facts):
    policy = CANCELLING._replace(interactive_minutes=30, interactive_names=("sys/dashboard",))
    assert steps([policy], **facts) == [(90, "warn"), (150, "cancel")]
    assert steps([policy]) == [(60, "warn"), (120, "cancel")]


def test_a_late_warning_still_gives_the_whole_notice():
    assert steps([CANCELLING], minutes=range(200, 300, 5)) == [(200, "warn"), (260, "cancel")]


def test_a_warning_that_announced_no_cancel_is_no_notice_of_one():
    job = JOB._replace(nodes=idle(0, 3600))
    warning = decide([Policy("idle-gpu", 60)], job, [], 3600)
    log = [Taken.of(warning, "warn", job, 3600)]
    later = decide([CANCELLING], JOB._replace(nodes=idle(0, 30000)), log, 30000)
    assert (later.step, later.cancel_unix_seconds) == ("warn", 33600)


def random_policies(rng):
    policies = []
    for finding in rng.sample(["idle-gpu", "idle-tail", "hang"], rng.randint(1, 2)):
        warn, again, cancel = sorted(rng.sample(range(3, 30), 3))
        again = rng.choice([again, None])
        policies.append(Policy(finding, warn, again, rng.choice([cancel, cancel, cancel, None])))
    return policies


def live(seed):
    """A job's life by the minute, with passes at random. It checks each step against the truth."""
    rng = random.Random(seed)
    policies = random_policies(rng)
    by_finding = {policy.finding: policy for policy in policies}
    doing, truth, log = "work", ["work"], []
    for minute in range(1, 300):
        if rng.random() < 0.06:
            doing = rng.choice(["idle", "idle", "idle", "work", "suspended", "unsampled"])
        truth.append(doing)
        if rng.random() < 0.5:
            continue
        seen = max(0, minute - rng.choice([0, 1]))  # Samples may be a minute old.
        since = max(at for at in range(seen + 1) if truth[at] in ("work", "unsampled"))
        job = JOB._replace(
            is_running=doing != "suspended",
            suspended_seconds=60 * truth.count("suspended"),
            nodes=None if truth[seen] == "unsampled" else idle(60 * since, 60 * seen),
        )
        decision = decide(policies, job, log, 60 * minute)
        assert decision == decide(policies, job, list(log), 60 * minute)
        if not decision or not decision.step:
            continue
        policy = by_finding[decision.policy.finding]
        idle_minutes = truth[since + 1 : seen + 1].count("idle")
        mailed = [
            one
            for one in log
            if one.finding == policy.finding
            and one.step != "cancel"
            and one.status != "failed"
            and one.unix_seconds > 60 * since + 60
        ]
        assert doing != "suspended"
        assert job.nodes
        if decision.step == "cancel":
            assert idle_minutes >= policy.cancel_after_minutes
            assert any(one.status == "done" for one in mailed)
            assert all(60 * seen >= one.cancel_unix_seconds for one in mailed)
            warned = int(mailed[0].unix_seconds / 60)
            notice = policy.cancel_after_minutes - policy.warn_after_minutes
            assert truth[warned + 1 : minute + 1].count("suspended") + notice <= minute - warned
        else:
            assert idle_minutes >= policy.warn_after_minutes
            assert decision.step not in [one.step for one in mailed]
        status = rng.choice(["done", "done", "done", "failed", "unknown"])
        log.append(Taken.of(decision, decision.step, job, 60 * minute)._replace(status=status))
        if decision.step == "cancel" and status == "done":
            break
    return Counter(one.step for one in log)


def test_no_life_of_a_job_leads_to_a_step_that_breaks_a_rule():
    taken = sum((live(seed) for seed in range(400)), Counter())
    assert min(taken[step] for step in ("warn", "warn-again", "cancel")) > 100
