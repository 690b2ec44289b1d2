"""What a user asked for with --kpulse. The node checks it again: anyone can set the variable."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from ..config import PluginSettings


class Request(NamedTuple):
    interval_seconds: float | None = None
    off: bool = False
    report: bool = False
    refused: tuple[str, ...] = ()


def read_request(env: Mapping[str, str], allowed: PluginSettings) -> Request:
    request = Request()
    for word in filter(None, env.get("SPANK_KPULSE", "")[:256].split(",")):
        if word == "off" and allowed.allow_off:
            request = request._replace(off=True)
        elif word == "report" and allowed.allow_report:
            request = request._replace(report=True)
        elif seconds := _interval_seconds(word, allowed):
            request = request._replace(interval_seconds=seconds)
        else:
            request = request._replace(refused=(*request.refused, word))
    return request


def _interval_seconds(word: str, allowed: PluginSettings) -> float | None:
    name, _, value = word.partition("=")
    with suppress(ValueError):
        seconds = float(value)
        if name == "interval" and (
            allowed.finest_interval_seconds <= seconds <= allowed.coarsest_interval_seconds
        ):
            return seconds
    return None
