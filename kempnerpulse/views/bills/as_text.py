"""Bills as plain text. It is laid out by hand, since rich takes a second for a thousand rows."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator
from typing import TextIO

from kempnerpulse.views.escaping import printable
from kempnerpulse.views.sections.model import Section

from .sheet import Bills, Sheet, sheets

_WIDTH = 80  # Whatever the terminal, so that a closed month is always the same.
_LONGEST_NAME = 20  # Of a user or a job, in the appendix.


def write_bills(bills: Bills, out: TextIO) -> None:
    """Write each bill, with a rule between one and the next."""
    for at, sheet in enumerate(sheets(bills)):
        if at:
            out.write(f"\n{'=' * _WIDTH}\n\n")
        out.writelines(f"{line.rstrip()}\n" for line in _lines(sheet))


def _lines(sheet: Sheet) -> Iterator[str]:
    blocks = [
        _sentences(sheet.issuer),
        _sentences([f"Statement for {sheet.account}, {sheet.month}", *sheet.facts, sheet.status]),
        _sentences(sheet.alerts),
        list(_charges(sheet.charges)),
        _sentences(sheet.notes),
        _sentences(sheet.footprint),
        ["The largest savings on offer:", *_sentences(sheet.savings, "- ")]
        if sheet.savings
        else [],
        _sentences(sheet.footer),
        list(_appendix(sheet.jobs)) if sheet.jobs else [],
    ]
    for at, block in enumerate(filter(None, blocks)):
        yield from ["", *block] if at else block


def _wrapped(text: str, width: int, first: str = "", rest: str = "") -> list[str]:
    if len(first + text) <= width:
        return [first + text]
    return textwrap.wrap(
        text, width, initial_indent=first, subsequent_indent=rest, break_on_hyphens=False
    )


def _sentences(texts: list[str], bullet: str = "") -> list[str]:
    indent = " " * len(bullet)
    return [line for text in texts for line in _wrapped(printable(text), _WIDTH, bullet, indent)]


def _charges(section: Section) -> Iterator[str]:
    rows = [
        [*map(printable, cells)] for cells in (section.headers, *(r.cells for r in section.rows))
    ]
    widths = [max(len(row[at]) for row in rows) + 2 for at in (1, 2, 3)]
    kinds = ["heading", *(row.kind for row in section.rows)]
    for (text, *figures), kind in zip(rows, kinds, strict=True):
        right = "".join(cell.rjust(width) for cell, width in zip(figures, widths, strict=True))
        if not figures[0]:  # It has only an amount, so its words may run further.
            right = figures[2].rjust(widths[2])
        indent = "" if kind in ("heading", "total") else "  "
        room = max(24, _WIDTH - len(right))
        first, *rest = _wrapped(text, room, indent, "    ")
        if kind == "total":
            yield "-" * _WIDTH
        yield first.ljust(room) + right
        yield from rest


def _appendix(section: Section) -> Iterator[str]:
    def cut(cell: str) -> str:
        return cell if len(cell) <= _LONGEST_NAME else f"{cell[: _LONGEST_NAME - 1]}…"

    rows = [
        [printable(job), *(cut(printable(cell)) for cell in others)]
        for job, *others in (section.headers, *(row.cells for row in section.rows))
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    yield f"Appendix: {section.title.lower()}"
    for row in rows:
        cells = (
            cell.ljust(width) if at < section.left else cell.rjust(width)
            for at, (cell, width) in enumerate(zip(row, widths, strict=True))
        )
        yield "  ".join(cells)
    yield from _sentences(list(section.notes))
