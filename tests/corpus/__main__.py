"""Run the corpus, follow each #SBATCH block that it is offered, and print the score."""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

from tests.support import build_wheel
from tests.support.cluster.lab import Lab, obstacle
from tests.support.standin import build_nvml

from .program import all_programs
from .site import Site

LEAST_SHARE_FIRST = 0.9
MOST_SLOWDOWN = 1.1


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="only these programs")
    parser.add_argument("--keep", type=Path, help="copy the store and its settings to here")
    arguments = parser.parse_args()
    programs = {program.name: program for program in all_programs()}
    if unknown := set(arguments.names) - set(programs):
        parser.error(f"there is no program {', '.join(sorted(unknown))}")
    if reason := obstacle():
        sys.exit(reason)
    with tempfile.TemporaryDirectory() as built, Lab() as lab:
        (driver := Path(built, "driver")).mkdir()
        lab.start(build_wheel(Path(built)), build_nvml(driver))
        site = Site(lab)
        try:
            passed = score(site, [programs[name] for name in arguments.names or programs])
        finally:
            if arguments.keep:
                shutil.copytree(lab.store, arguments.keep)
                shutil.copy(lab.env["KPULSE_CONFIG"], arguments.keep)
    sys.exit(not passed)


def score(site, programs):
    """Print a line for each program and the totals, and say whether those are good enough."""
    faulty, healthy, blocks = [], [], []
    print("The GPUs are simulated, and the programs are model-labelled.")
    for program in programs:
        run = site.run(program)
        found = [finding["id"] for finding in run.report["findings"]]
        right = found[:1] == [program.planted] if program.planted else not found
        right &= "Traceback" not in run.output
        (faulty if program.planted else healthy).append(right)
        name = f"{run.report['job']['id']:>3} {program.name:26}{program.planted or 'none':18}"
        print(f"{_mark(right)} {name}{', '.join(found) or 'none'}", flush=True)
        if not right and run.output:
            print(run.output)
        if suggestion := run.report["suggestion"]:
            blocks.append(follow(site, program.following(suggestion), run))
    print(f"The planted cause ranks first in {sum(faulty)} of {len(faulty)} programs.")
    print(f"No finding is raised in {sum(healthy)} of {len(healthy)} healthy programs.")
    print(f"{sum(blocks)} of {len(blocks)} blocks were safe to follow.")
    return sum(faulty) >= LEAST_SHARE_FIRST * len(faulty) and all(healthy) and all(blocks)


def follow(site, program, before):
    """Whether a program completes with its new options, and is no slower than before."""
    after = site.run(program)
    state = after.report["job"]["state"]
    safe, pace = state == "COMPLETED", ""
    if safe and before.report["job"]["state"] == "COMPLETED":
        safe = after.seconds <= MOST_SLOWDOWN * before.seconds
        pace = f" in {after.seconds / before.seconds:.2f} of the time"
    print(f"{_mark(safe)}       {' '.join(program.options)}: {state}{pace}", flush=True)
    return safe


def _mark(right):
    return "ok   " if right else "WRONG"


main()
