"""The test cluster inside the guest: slurmd from Debian's own unit, on cgroup v2.

The guest is thrown away, so it needs no namespaces. It is the head and n1 at
once; n2 is a second slurmd, with a host name and a /var/spool of its own.
"""

import shutil
import time
from pathlib import Path

from .lab import NODES, Lab

UNITS = Path("/etc/systemd/system")
IN_GUEST = (UNITS / "kpulse-tests.service").exists()
SLURMD = {"n1": "slurmd", "n2": "slurmd-n2"}


class GuestLab(Lab):
    """The lab as it runs in the virtual machine, with systemd and cgroup v2."""

    _last_script = None

    def run(self, script, user=None):
        """Run a script, after a pause if it is the same as the last."""
        # Under emulation, asking twenty times a second would cost more than the jobs do.
        if script == self._last_script:
            time.sleep(0.4)
        self._last_script = script
        return super().run(script, user)

    def _inside(self):
        return []

    def _make_cgroups(self):
        """Slurm and systemd see to that."""

    def _enter_namespaces(self):
        self._daemons = []
        self.callback(self._stop)

    def _stop(self):
        self.sh(f"systemctl stop {' '.join(SLURMD.values())}", check=False)
        for daemon in self._daemons:
            daemon.kill()
            daemon.wait()
        # Removing the lab's directory must not reach through its mounts.
        self.sh(f"""
            umount --lazy {self.root}/deps /var/spool /etc/passwd /etc/hosts /etc/ld.so.cache
            ip address delete 127.0.0.2/8 dev lo
            rm -r /run/nvidia? /run/munge
        """)

    def _isolate(self):
        self.sh(f"mount --bind {self.root}/n1 /var/spool")

    def _write_slurm_configuration(self, kpulse_lines):
        # An undrained node is out of use until the next ping, a third of this away.
        super()._write_slurm_configuration(f"SlurmdTimeout=30\n{kpulse_lines}")
        for name, old, new in (
            ("cgroup.conf", "cgroup/v1", "cgroup/v2"),
            ("slurm.conf", "SlurmctldHost=head", "SlurmctldHost=n1"),
            ("slurmdbd.conf", "DbdHost=head", "DbdHost=n1"),
        ):
            (path := self.root / "etc" / name).write_text(path.read_text().replace(old, new))

    def _start_node(self, node):
        (self.root / node / "slurmd").mkdir()
        unit = SLURMD[node]
        settings = f"[Service]\nEnvironment=SLURM_CONF={self.env['SLURM_CONF']}\n"
        if node != NODES[0]:
            shutil.copy("/usr/lib/systemd/system/slurmd.service", UNITS / f"{unit}.service")
            settings += f"ProtectHostname=private:{node}\nBindPaths={self.root / node}:/var/spool\n"
        (UNITS / f"{unit}.service.d").mkdir(exist_ok=True)
        (UNITS / f"{unit}.service.d/lab.conf").write_text(settings)
        self.sh(f"systemctl start {unit}")
