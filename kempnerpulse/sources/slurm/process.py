"""Runs Slurm's commands, and turns their failures into errors."""

from __future__ import annotations

import os
import subprocess

from kempnerpulse.core.errors import KpulseError

# Makes Slurm print times as Unix seconds, and long lists of array tasks in full.
OUTPUT_FORMAT_ENV = {"SLURM_TIME_FORMAT": "%s", "SLURM_BITSTR_LEN": "0"}
# Such variables would change what a command prints or does.
_USER_DEFAULTS = ("SQUEUE_", "SACCT_", "SINFO_", "SCANCEL_")


class SlurmUnavailable(KpulseError):
    """Slurm did not answer."""


class NoSlurm(SlurmUnavailable):
    """This machine is part of no cluster, so asking again will not help."""


def run_slurm(*command: str, timeout_seconds: float = 20) -> str:
    """The output of a Slurm command, with times as Unix seconds and without the user's defaults."""
    # Slurm's commands would wait a minute for this file to appear.
    if (conf := os.environ.get("SLURM_CONF")) and not os.path.exists(conf):
        raise NoSlurm(f"SLURM_CONF names {conf}, which does not exist.")
    env = {name: value for name, value in os.environ.items() if not name.startswith(_USER_DEFAULTS)}
    if command[0] == "sacct":  # It takes times as local ones, and a local hour can come twice.
        env["TZ"] = "UTC"
    try:
        done = subprocess.run(
            command,
            env=env | OUTPUT_FORMAT_ENV,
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
