"""Why stacks cannot be read, each as the cause and then its remedy."""

from __future__ import annotations

from contextlib import suppress

ROOT = "py-spy is never run as root. Run the program as an ordinary user."
NO_PY_SPY = (
    "py-spy is not installed. Install kpulse[stacks] where kpulse is, or name py-spy with "
    "`stacks.py_spy` in the configuration."
)
NO_PYTHON = (
    "No Python process was found. Only CPython's stacks can be read; for other programs, use gdb."
)
NOT_DUMPABLE = (
    "The kernel hides the process from its owner: it is not dumpable, or has another group or user "
    "namespace. Start it without setuid, file capabilities, sg or PR_SET_DUMPABLE."
)
NO_ANSWER = "py-spy gave no answer in time. Look for a file system that hangs, or try again."
NO_MEMORY = (
    "The job is so near its memory limit that a look could get it killed. Submit it with "
    "--kpulse=stacks, which reads stacks from outside that limit."
)
TOO_SHORT = "No look was taken in time. The first comes a second after the start."
TOO_LARGE = "The stacks are too large to keep. Use py-spy itself on the node."


def refusal(proc_root: str = "/proc") -> str:
    """Why the kernel would not let py-spy read a process whose files its owner can open."""
    scope = "0"
    with suppress(OSError), open(f"{proc_root}/sys/kernel/yama/ptrace_scope") as file:
        scope = file.read().strip()
    if scope == "0":
        return (
            "The kernel refused to let py-spy read the process. Ask an admin whether SELinux, "
            "AppArmor or seccomp forbids process_vm_readv."
        )
    remedy = "An admin can set it to 0"
    if scope == "1":
        remedy += ", or the program can call prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY)"
    elif scope == "3":
        remedy += " for the next boot"
    return f"The kernel forbids it: kernel.yama.ptrace_scope is {scope}. {remedy}."
