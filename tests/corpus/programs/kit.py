"""What the corpus's programs are made of. Work is fixed in amount, so that a hindrance shows."""

import os
import socket
import time
from multiprocessing import Process
from multiprocessing.connection import Client, Listener

MIB = 2**20
RANK = int(os.environ.get("SLURM_PROCID", 0))
LOCAL_RANK = int(os.environ.get("SLURM_LOCALID", 0))


def compute(cpu_seconds):
    """Use this much CPU time in this thread."""
    end = time.thread_time() + cpu_seconds
    while time.thread_time() < end:
        sum(range(3000))


def filled(mebibytes):
    """Memory that has really been written to."""
    return b"x" * int(mebibytes * MIB)


def in_processes(*functions):
    """Run each function in a process of its own, and wait for all."""
    processes = [Process(target=function) for function in functions]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
        assert process.exitcode == 0


def train(gpu, steps, **options):
    """Steps of a tenth of a second, each prepared by the CPU while the GPU runs the one before."""
    for _ in range(steps):
        gpu.launch(0.1, **options)
        compute(0.03)
        gpu.wait()


class Ranks:
    """The tasks of a step, connected through rank 0, which must be on n1."""

    def __init__(self):
        address = ("n1", 20000 + int(os.environ["SLURM_JOB_ID"]))
        if RANK == 0:
            listener = Listener(address, socket.AF_INET.name, backlog=16)
            others = int(os.environ["SLURM_NTASKS"]) - 1
            self._peers = [listener.accept() for _ in range(others)]
            return
        while True:
            try:
                self._peers = [Client(address)]
                return
            except ConnectionRefusedError:
                time.sleep(0.02)

    def barrier(self, meanwhile=None):
        """Wait for all ranks: asleep, or polling and calling `meanwhile`, as MPI and NCCL do."""
        if RANK:
            self._peers[0].send(None)
        for peer in self._peers:
            while meanwhile and not peer.poll():
                meanwhile()
            peer.recv()
        for peer in () if RANK else self._peers:
            peer.send(None)
