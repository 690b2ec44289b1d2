"""Real Lightning and a real Trainer, on the CPU with a tiny model and only the client's copy."""

import csv
import json
import os
import pickle
import subprocess

import pytest

import kempnerpulse
from tests.client.test_client import EPOCHS, run, work
from tests.support import ROOT, kpulse_in_process

# 24 sequences of 16 tokens, for 2 epochs.
DATA = """
import time, torch, kpulse_client as kempnerpulse
data = [{"input_ids": ids, "labels": ids} for ids in torch.randint(50, (24, 16))]
def wait_for_a_figure():
    while not kempnerpulse.energy():
        time.sleep(0.1)
"""
LIGHTNING = """
import sys, importlib
L = importlib.import_module(sys.argv[1])
class Model(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.table = torch.nn.Embedding(50, 4)
    def training_step(self, batch, _):
        return self.table(batch["input_ids"]).square().mean()
    validation_step = training_step
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)
if __name__ == "__main__":
    wait_for_a_figure()
    trainer = L.Trainer(
        max_epochs=2, accumulate_grad_batches=2, log_every_n_steps=1, enable_progress_bar=False,
        accelerator="cpu", devices=int(sys.argv[2]), strategy=sys.argv[3],
        logger=L.loggers.CSVLogger(".", name="logs"),
    )
    loader = torch.utils.data.DataLoader(data, batch_size=2)
    kempnerpulse.follow(trainer).fit(Model(), loader, loader)
"""
HUGGING_FACE = """
import json, transformers as T
class Logger(T.TrainerCallback):
    def on_log(self, args, state, control, logs, **_):
        print(json.dumps(logs), file=open("logs.jsonl", "a"))
config = T.GPT2Config(vocab_size=50, n_positions=16, n_embd=8, n_layer=1, n_head=1)
arguments = T.TrainingArguments(
    "out", num_train_epochs=2, per_device_train_batch_size=2, gradient_accumulation_steps=2,
    logging_steps=1, eval_strategy="epoch", save_strategy="no", use_cpu=True, disable_tqdm=True,
    include_num_input_tokens_seen=True, report_to=[],
)
model = T.GPT2LMHeadModel(config)
trainer = T.Trainer(model, arguments, train_dataset=data, eval_dataset=data, callbacks=[Logger()])
wait_for_a_figure()
kempnerpulse.follow(trainer).train()
"""


@pytest.fixture
def train(programs, tmp_path):
    def run_script(code, *arguments):
        kpulse_in_process("client", tmp_path)
        (tmp_path / "train.py").write_text(DATA + code)
        quietly = "sh", "-c", '"$@" >&2', "sh", programs / "python", "train.py", *arguments
        return run(*quietly, cwd=tmp_path, env=os.environ | {"HF_HUB_OFFLINE": "1"})

    return run_script


@pytest.mark.parametrize(
    ("package", "ranks", "strategy"),
    [("lightning.pytorch", 1, "auto"), ("pytorch_lightning", 2, "ddp_spawn")],
)
def test_lightning(train, tmp_path, package, ranks, strategy):
    report = train(LIGHTNING, package, ranks, strategy)
    assert work(report) == {"eval": (None, None), "train": (12 // ranks, 2 * 24 * 16)}
    with (tmp_path / "logs/version_0/metrics.csv").open() as file:
        kwh = [float(row["kpulse/energy_kwh"]) for row in csv.DictReader(file)]
    assert 0 < kwh[0] <= kwh[-1] <= report["energy"]["total_joules"] / 3.6e6


def test_hugging_faces_trainer(train, tmp_path):
    report = train(HUGGING_FACE)
    assert work(report) == {"train": (12, 2 * 24 * 16), "eval": (None, None)}
    logs = map(json.loads, (tmp_path / "logs.jsonl").read_text().splitlines())
    kwh = [log["kpulse/energy_kwh"] for log in logs]
    assert 0 < kwh[0] <= kwh[-1] <= report["energy"]["total_joules"] / 3.6e6


def test_python_3_9(tmp_path):
    if not (python := os.environ.get("OLD_PYTHON")):
        pytest.skip("OLD_PYTHON names no Python 3.9")
    kpulse_in_process("client", tmp_path)
    more = "assert kempnerpulse.energy() is None; import sys; assert sys.version_info[1] == 9"
    for line, directory in (
        ("import kpulse_client as kempnerpulse", tmp_path),
        ("import kempnerpulse", ROOT),
    ):
        assert work(run(python, "-B", "-c", line + EPOCHS + more, cwd=directory))["train"] == (
            30,
            240,
        )


def test_pandas_takes_the_tables_as_they_are(programs, gpus):
    gpus({"watts": 300, "busy": 50})
    with kempnerpulse.open_job(run("sleep", "1")["file"]) as job:
        tables = [job.columns(name) for name in ("gpu", "host", "tasks", "processes")]
    tables.append(kempnerpulse.list_jobs())
    code = """
import pandas, pickle, sys
print([len(pandas.DataFrame(table)) for table in pickle.load(sys.stdin.buffer)])"""
    sizes = subprocess.check_output([programs / "python", "-c", code], input=pickle.dumps(tables))
    assert json.loads(sizes) == [len(next(iter(table.values()))) for table in tables]
    assert all(json.loads(sizes))
