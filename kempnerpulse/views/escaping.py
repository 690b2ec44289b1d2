"""Making users' text safe to print."""

from __future__ import annotations


def printable(text: object) -> str:
    """The text with each control character written as its escape, so that nothing obeys it."""
    text = str(text)
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
