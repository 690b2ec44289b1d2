"""The jobs of `make test-gpu`: `python programs.py NAME SECONDS`.

They train with PyTorch. With DRIVEN_GPU naming that stand-in's directory, they drive it instead.
"""

import multiprocessing
import os
import sys
import time

WIDTH, BATCH = 4096, 8192
LOADER_PER_STEP = 2.5  # So that the GPU is busy for 40% of the time.


class Torch:
    """A real model, on the job's GPU."""

    def __init__(self, device="cuda", width=WIDTH, batch=BATCH):
        import torch

        self._torch = torch
        layers = [one for _ in range(8) for one in (torch.nn.Linear(width, width), torch.nn.GELU())]
        self._model = torch.nn.Sequential(*layers).to(device, torch.bfloat16)
        self._optimizer = torch.optim.SGD(self._model.parameters(), lr=1e-3)
        self._data = torch.randn(batch, width, device=device, dtype=torch.bfloat16)

    def step(self):
        loss = (self._model(self._data) - self._data).square().mean()
        self._optimizer.zero_grad()
        loss.backward()
        self._optimizer.step()
        loss.item()

    def spin(self):
        """Start a kernel that waits for days, as a collective does whose peer has gone."""
        self._torch.cuda._sleep(2**50)


class Simulated:
    """The same on a stand-in."""

    def __init__(self):
        sys.path.insert(0, os.environ["DRIVEN_GPU"])
        import driven_gpu

        self._gpu, self._spin = driven_gpu.Gpu(), driven_gpu.SPIN

    def step(self):
        self._gpu.launch(0.02)
        burn(0.02)  # CUDA waits by spinning.

    def spin(self):
        self._gpu.launch(1e6, self._spin)


def burn(seconds):
    until = time.monotonic() + seconds
    while time.monotonic() < until:
        pass


def train(model, seconds, next_batch=lambda: None):
    until, steps = time.monotonic() + seconds, 0
    while time.monotonic() < until:
        next_batch()
        model.step()
        steps += 1
    return steps


def load(batches, step_seconds):
    while True:
        burn(LOADER_PER_STEP * step_seconds.value)
        batches.put(None)


def healthy(make, seconds):
    train(make(), seconds)


def slow_loader(make, seconds):
    forks = multiprocessing.get_context("fork")  # As PyTorch's DataLoader starts its workers.
    batches, step_seconds = forks.Queue(2), forks.Value("d", 0.0)
    worker = forks.Process(target=load, args=(batches, step_seconds), daemon=True)
    worker.start()
    model = make()
    model.step()
    step_seconds.value = 1 / train(model, 1)
    train(model, seconds, batches.get)
    worker.kill()
    worker.join()


def spinning_hang(make, seconds):
    train(model := make(), seconds / 3)
    model.spin()
    burn(2 * seconds / 3)


if __name__ == "__main__":
    name, seconds = sys.argv[1:]
    globals()[name](Simulated if "DRIVEN_GPU" in os.environ else Torch, float(seconds))
    os._exit(0)  # Python's own exit would wait for a kernel that spins.
