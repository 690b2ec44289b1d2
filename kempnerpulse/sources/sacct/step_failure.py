"""Whether a step failed, by sacct's cells."""

_FAILED_STATES = ("FAILED", "OUT_OF_ME", "TIMEOUT", "NODE_FAIL")  # sacct may cut a state short.
_CRASH_SIGNALS = ("4", "6", "7", "8", "11")  # Slurm calls a step that died of any signal cancelled.


def has_failed(state_cell: str, exit_code_cell: str) -> bool:
    """True unless the step went well, still runs, or was only cancelled."""
    signal = exit_code_cell.partition(":")[2].strip()
    return state_cell.strip().upper().startswith(_FAILED_STATES) or signal in _CRASH_SIGNALS
