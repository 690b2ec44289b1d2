"""The words of a report's `#SBATCH` block."""

from __future__ import annotations

from textwrap import wrap

from kempnerpulse.reports.suggestion_model import Suggestion


def sbatch_heading(suggestion: Suggestion) -> str:
    """The sentence above the `#SBATCH` lines."""
    basis = f" (drawn from {suggestion['runs']:,} runs)" if suggestion["runs"] > 1 else ""
    where = (
        "on the salloc or srun command line" if suggestion["interactive"] else "in the job script"
    )
    return f"Replace these requests {where}{basis}:"


def sbatch_lines(suggestion: Suggestion) -> list[str]:
    """The `#SBATCH` lines, ready to paste. The reasons follow a #, so sbatch ignores them."""
    width = max(len(line["option"]) for line in suggestion["lines"])
    prefix = "" if suggestion["interactive"] else "#SBATCH "
    lines = []
    for line in suggestion["lines"]:
        reason = line["reason"] if line["certain"] else f"uncertain: {line['reason']}"
        lines.append(f"{prefix}{line['option']:{width}}  # {reason}")
    if suggestion["remove"]:
        lines += _comment(f"Delete any {', '.join(suggestion['remove'])}.")
    if suggestion["overridden"]:
        names = ", ".join(suggestion["overridden"])
        lines += _comment(f"Change {names} on sbatch's command line, which overrides the script.")
    if manager := suggestion["workflow_manager"]:
        lines += _comment(
            f"{manager.title()} wrote this job's script. For its own settings, give the ids of its "
            f"jobs to: kpulse workflow --format {manager}"
        )
    return lines


def _comment(text: str) -> list[str]:
    return wrap(text, 78, initial_indent="# ", subsequent_indent="# ", break_on_hyphens=False)
