"""Run a program that talks to Slurm."""

from __future__ import annotations

import os
import subprocess

from kempnerpulse.core.errors import KpulseError

# Without the second, a long list of array tasks is cut short.
SPELLING_ENV = {"SLURM_TIME_FORMAT": "%s", "SLURM_BITSTR_LEN": "0"}


class SlurmUnavailable(KpulseError):
    """Slurm did not answer."""


class NoSlurm(SlurmUnavailable):
    """This machine is part of no cluster, so asking again will not help."""


def run_slurm(*command: str, timeout_seconds: float = 20) -> str:
    """Run a Slurm command, with times as Unix seconds and without the caller's own defaults."""
    # Slurm's commands would wait a minute for this file to appear.
    if (conf := os.environ.get("SLURM_CONF")) and not os.path.exists(conf):
        raise NoSlurm(f"SLURM_CONF names {conf}, which does not exist.")
    env = {k: v for k, v in os.environ.items() if not k.startswith(("SQUEUE_", "SACCT_", "SINFO_"))}
    try:
        done = subprocess.run(
            command,
            env=env | SPELLING_ENV,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=timeout_seconds,
        )
    except OSError as error:
        raise NoSlurm(f"Cannot run {command[0]}: {error.strerror}.") from None
    except subprocess.TimeoutExpired:
        raise SlurmUnavailable(f"{command[0]} gave no answer in {timeout_seconds:g} s.") from None
    if done.returncode:
        cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        kind = NoSlurm if "configuration source" in cause else SlurmUnavailable
        raise kind(f"{command[0]} failed: {cause}")
    return done.stdout.decode(errors="replace")
