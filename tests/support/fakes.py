"""Directories of files that stand in for /sys."""

import os

from . import DATA

GIB = 2**30


class FakeCgroup:
    """A job's cgroup v2, with the files of a real Slurm 26.05 job."""

    def __init__(self, root, path):
        self.path = root / path
        self.path.mkdir(parents=True)
        (root / "cgroup.controllers").touch()

    def write(self, usage_usec=0, **files):
        sections = (DATA / "26.05-cgroup-v2.txt").read_text().split("## ")[1:]
        texts = dict(section.split("\n", 1) for section in sections)
        texts["cpu.stat"] = f"usage_usec {usage_usec}\nuser_usec 0\n"
        texts["cpuset.cpus"] = f"{min(os.sched_getaffinity(0))}\n"
        for name, text in (texts | {k.replace("_", "."): v for k, v in files.items()}).items():
            with open(os.open(self.path / name, os.O_WRONLY | os.O_CREAT), "w") as file:
                file.write(text)  # In place, since the sampler keeps it open.
                file.truncate()
        return self


def fake_rapl(sys_root, names, range_uj=None):
    """Make the domains, and return a function that sets their counters."""

    def set_counters(microjoules):
        for domain, value in microjoules.items():
            (sys_root / "class/powercap" / domain / "energy_uj").write_text(f"{value}\n")

    for domain, name in names.items():
        (path := sys_root / "class/powercap" / domain).mkdir(parents=True)
        (path / "name").write_text(f"{name}\n")
        if range_uj:
            (path / "max_energy_range_uj").write_text(f"{range_uj}\n")
    set_counters(dict.fromkeys(names, 0))
    return set_counters
