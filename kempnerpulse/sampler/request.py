"""What a user asked for with --kpulse. The node checks it again: anyone can set the variable.

At submission the plugin runs `python -I -m kempnerpulse.sampler.request CONFIG WORDS`.
"""

from __future__ import annotations

import re
import sys
from collections.abc import Mapping
from typing import NamedTuple

from kempnerpulse.core.config import PluginSettings, load_settings

_LONGEST_REQUEST = 256  # As in the plugin.


class Request(NamedTuple):
    """What a job asked for, and the words that the site does not allow."""

    interval_seconds: float | None = None
    off: bool = False
    report: bool = False
    refused: tuple[str, ...] = ()
    stacks: bool = False


def read_request(env: Mapping[str, str], allowed: PluginSettings) -> Request:
    """The job's request. The last of `off` and `interval` holds, so a command beats a script."""
    request, words = Request(), env.get("SPANK_KPULSE", "")
    if len(words) > _LONGEST_REQUEST:
        return Request(refused=(words[:_LONGEST_REQUEST],))
    for word in filter(None, words.split(",")):
        if objection(word, allowed):
            request = request._replace(refused=(*request.refused, word))
        elif word == "report":
            request = request._replace(report=True)
        elif word == "stacks":
            request = request._replace(stacks=True)
        else:
            request = request._replace(off=word == "off", interval_seconds=_seconds(word))
    return request


def objection(word: str, allowed: PluginSettings) -> str | None:
    """Why a user may not ask for this word, or None if they may."""
    switches = {
        "off": allowed.allow_off,
        "report": allowed.allow_report,
        "stacks": allowed.allow_stacks,
    }
    finest, coarsest = allowed.finest_interval_seconds, allowed.coarsest_interval_seconds
    if word in switches:
        return None if switches[word] else f"This site does not allow --kpulse={word}."
    if word.partition("=")[0] != "interval":
        choices = ["interval=SECONDS", *(name for name in switches if switches[name])]
        return f"{word!a} is unknown. Choose from: {', '.join(choices)}."
    if (seconds := _seconds(word)) is None or not finest <= seconds <= coarsest:
        return f"The interval must be a number of seconds from {finest:g} to {coarsest:g}."
    return None


def _seconds(word: str) -> float | None:
    number = re.fullmatch(r"interval=([0-9]+\.?[0-9]*|\.[0-9]+)s?", word)
    return float(number[1]) if number else None


def main() -> None:
    """Tell the plugin whether the words are allowed."""
    config, words = sys.argv[1:]
    allowed = load_settings(config).plugin
    first = next(filter(None, (objection(word, allowed) for word in words.split(","))), None)
    sys.stdout.write(f"refused: {first}\n" if first else "accepted\n")


if __name__ == "__main__":
    main()
