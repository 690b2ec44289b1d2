"""The web application's list of one user's jobs, in a million simulated ones, against `jobs`."""

import os
import subprocess
import tempfile
import time
import urllib.request
from pathlib import Path

from .bills import build
from .ledger import KPULSE, best, in_a_child
from .measure import verdict


def main():
    os.environ["SLURM_CONF"] = "/nonexistent"  # Never the host's cluster.
    with tempfile.TemporaryDirectory() as directory:
        in_a_child(build, Path(directory))
        site = "--store", Path(directory, "large")
        seconds, _ = best(*KPULSE, "jobs", "--user", "u7", *site)
        quiet = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
        with subprocess.Popen([*KPULSE, "serve", *site], **quiet) as server:
            try:
                url = server.stdout.readline().strip()
                first, *later = (_load_seconds(f"{url}?user=u7") for _ in range(4))
            finally:
                server.terminate()
        print(f"kpulse jobs {seconds:.2f} s")
        for name, own in (("first page", first), ("later pages", min(later))):
            print(f"{name} {own:.2f} s  {own / seconds:.2f} ×; {verdict(own / seconds, 1, ' ×')}")


def _load_seconds(url):
    began = time.perf_counter()
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as response:
        assert response.read().count(b"/job/") == 50
    return time.perf_counter() - began
