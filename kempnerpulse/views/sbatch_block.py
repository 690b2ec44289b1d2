"""The words of a report's `#SBATCH` block."""

from __future__ import annotations

from textwrap import wrap

from kempnerpulse.reports.suggestion_model import Suggestion


def sbatch_heading(suggestion: Suggestion) -> str:
    """The sentence above the `#SBATCH` lines."""
    basis = f" (drawn from {suggestion['runs']:,} runs)" if suggestion["runs"] > 1 else ""
    return f"Replace these requests in the job script{basis}:"


def sbatch_lines(suggestion: Suggestion) -> list[str]:
    """The `#SBATCH` lines, ready to paste. The reasons follow a #, so sbatch ignores them."""
    width = max(len(line["option"]) for line in suggestion["lines"])
    lines = []
    for line in suggestion["lines"]:
        reason = line["reason"] if line["certain"] else f"uncertain: {line['reason']}"
        lines.append(f"#SBATCH {line['option']:{width}}  # {reason}")
    if suggestion["remove"]:
        text = f"Delete any {', '.join(suggestion['remove'])}."
        lines += wrap(text, 78, initial_indent="# ", subsequent_indent="# ", break_on_hyphens=False)
    return lines
