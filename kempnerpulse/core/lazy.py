"""Importing modules only when they are used, so that a program pays only for what it needs."""

from __future__ import annotations

import gc
import sys
from collections.abc import Callable
from importlib import import_module
from types import ModuleType


def on_demand(package: str, names_by_module: dict[str, list[str]]) -> Callable[[str], object]:
    """A `__getattr__` for the package, which imports each name from its module and keeps it."""

    def find(name: str) -> object:
        for module, names in names_by_module.items():
            if name in names:
                found = getattr(import_module(module, package), name)
                setattr(import_module(package), name, found)
                return found
        raise AttributeError(f"module {package!r} has no attribute {name!r}")

    return find


def import_for_command(name: str) -> ModuleType:
    """Import a module that a command needs, and keep the garbage collector away from it.

    What an import creates lives until the process ends. To search it for garbage, again and again
    as it grows, would take a tenth of a report's time. This is for kpulse's own process only: a
    library must leave the collector to the program that uses it.
    """
    if name in sys.modules or not gc.isenabled():
        return import_module(name)
    gc.disable()
    try:
        return import_module(name)
    finally:
        gc.freeze()
        gc.enable()
