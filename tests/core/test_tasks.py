"""Kinds of task. Nextflow's names are those that its source makes: none is from a run here."""

import pytest

from kempnerpulse.core.tasks import rule_in, task_of

UUID = "0b9f6a5e-abcd-4e1f-9c3d-7a2b4c6d8e0f"


@pytest.mark.parametrize(
    ("task", "names"),
    [
        ("align", ["align", "align_S12", "align-3", "align.SRR1234_R1", "S12_align", "07_align"]),
        ("sweep", ["sweep_lr0.01_seed3", "sweep 1e-3", "sweep12"]),
        ("gpt2_train", ["gpt2_train", "gpt2_train_7", "gpt2_fold3_train"]),
        ("run.sh", ["run.sh", "run_3.sh"]),
        ("rnaseq", [f"rnaseq_{UUID}"]),
        (UUID, [UUID]),
        ("42", ["42"]),
        ("--", ["--"]),
        (None, [None]),
    ],
)
def test_a_name_loses_its_sample_or_number(task, names):
    assert {task_of(name, None) for name in names} == {(task, None)}


@pytest.mark.parametrize(
    ("name", "process"),
    [
        ("nf-FASTQC_(liver)", "FASTQC"),
        ("nf-NFCORE_RNASEQ_ALIGN_STAR_(WT_REP1)", "NFCORE_RNASEQ_ALIGN_STAR"),
        ("nf-BOWTIE2_BUILD", "BOWTIE2_BUILD"),
        ("nf-sayHello_(3)", "sayHello"),
        ("nf-MERGE_(a_(b)_c)", "MERGE"),
        (f"nf-CALL_({'x' * 256}"[:256], "CALL"),
    ],
)
def test_nextflows_process(name, process):
    assert task_of(name, None) == (process, "nextflow")


def test_a_comment_gives_only_its_rule():
    assert rule_in("rule_bwa_mem2") == "bwa_mem2"
    assert rule_in("rule_fetch_wildcards_TOKEN=a b\n_wildcards_c") == "fetch"
    assert {rule_in(text) for text in ("(null)", "rule_", "rule_x password", "my rule_x")} == {None}
    assert task_of(UUID, "fetch") == ("fetch", "snakemake")


def test_a_sites_pattern_comes_before_the_usual_rules():
    assert task_of("align-liver", None, ["(sort)-", "(align)-"]).name == "align"
    assert task_of("resnet50_3", None, [r"(resnet\d+)"]).name == "resnet50"
