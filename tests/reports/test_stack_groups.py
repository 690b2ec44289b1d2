"""How `kpulse stack` groups and shows made-up stacks."""

import io

import pytest

from kempnerpulse.reports.stacks.groups import Member, group_processes, who
from kempnerpulse.reports.stacks.snapshot import snapshot_of
from kempnerpulse.sources.stacks import problems
from kempnerpulse.sources.stacks.model import Look, Outline, Process, StackRecording
from kempnerpulse.views.stacks import stacks_result
from tests.support.stacks import a_process


def on(node, *processes, problem=None):
    outline = Outline(node, 1, (problem,) if problem else (), 0.0)
    return StackRecording(outline, (Look(0.0, processes),), {})


def text_of(*recordings):
    stacks_result(snapshot_of("7", list(recordings))).show(out := io.StringIO())
    return out.getvalue()


@pytest.mark.parametrize(
    ("places", "odd"),
    [
        ("wait:5 wait:5 save:9 wait:5", [2]),
        ("main:5 main:8 main:5", [1]),
        ("poll:5 poll:5 poll:6 poll:5 save:9 poll:5", [4]),  # Polling at another line is not odd.
        ("wait:5 wait:5 wait:5", []),
        ("wait:5 save:9", []),
        ("wait:5 wait:5 save:9 save:9", []),
    ],
)
def test_a_rank_is_odd_only_against_a_majority(places, odd):
    members = [Member("n1", a_process(rank, at)) for rank, at in enumerate(places.split())]
    groups = group_processes(members)
    assert [m.process.rank for group in groups if group.odd for m in group.members] == odd
    assert groups[0].odd == bool(odd)


@pytest.mark.parametrize(
    ("role", "words"),
    [("main", "process 41 on n1"), ("child", "1 worker on n1"), ("launcher", "1 launcher on n1")],
)
def test_a_process_without_a_rank_is_named_otherwise(role, words):
    process = a_process(0, "wait")._replace(rank=None, pid=41, role=role)
    assert who([Member("n1", process)]) == words
    assert words in text_of(on("n1", process)).lower()


def test_many_ranks_are_named_as_ranges():
    members = [Member("n1", a_process(rank, "wait")) for rank in range(512) if rank != 70]
    assert who(members) == "ranks 0–69 and 71–511 on n1"


def test_the_text_puts_the_odd_rank_first_and_explains_what_is_missing():
    waiting = "lib.wait:320", "barrier:9"
    text = text_of(
        on("n1", a_process(0, *waiting), a_process(1, *waiting), a_process(0, "x:2", role="child")),
        on(
            "n2", a_process(2, "save\x1b[2J:6", running=True), Process(5, "0", 3, "main", (), "No.")
        ),
        on("n3", problem="Down."),
    )
    assert text.splitlines() == [
        "Job 7: 4 Python processes, 3 stacks. The innermost call comes first.",
        "",
        "Rank 2 on n2: running, unlike most ranks",
        r"  → save\x1b[2J  /home/ada/train.py:6",
        "",
        "Ranks 0 and 1 on n1: waiting",
        "    wait  /usr/lib/python3.11/lib.py:320",
        "  → barrier  /home/ada/train.py:9",
        "",
        "1 worker of rank 0 on n1: waiting",
        "  → x  /home/ada/train.py:2",
        "",
        "No stack from n3: Down.",
        "",
        "No stack from rank 3 on n2: No.",
    ]


def test_a_job_without_python_is_told_so():
    assert f"No stack from n1 and n2: {problems.NO_PYTHON}" in text_of(on("n1"), on("n2"))
