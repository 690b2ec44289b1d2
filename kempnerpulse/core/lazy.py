"""Loading a package's public names on first use, so that to import the package costs little."""

from __future__ import annotations

from collections.abc import Callable
from importlib import import_module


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
