"""The kill switch: a file in the store, which each node copies to its spool for the hooks to see.

While it is off, the prolog starts `python -I -m kempnerpulse.archive.switch SPOOL CONFIG` in place
of the sampler, so that the first job after `kpulse switch on` is profiled.
"""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from pathlib import Path

from kempnerpulse.core.config import Settings, load_settings
from kempnerpulse.core.errors import KpulseError
from kempnerpulse.core.log import node_log
from kempnerpulse.core.trust import require_trusted

from .node.watchdog import run_watched
from .store.atomic import as_service_account, replacing
from .store.paths import Store


def is_on(store: Store) -> bool:
    """Whether kpulse is switched on, which it is unless the store's file says `off`."""
    store.require()
    try:
        return (store.root / "switch").read_bytes().strip() != b"off"
    except FileNotFoundError:
        return True


def set_switch(settings: Settings, on: bool) -> None:
    """Switch kpulse on or off for the whole site."""
    store = Store(settings.store_path)
    with as_service_account(settings):
        store.require()
        with replacing(store.root / "switch") as temporary:
            temporary.write_text("on\n" if on else "off\n")


def follow_switch(spool: str, settings: Settings) -> None:
    """Copy the switch from the store to a node's spool.

    A store that cannot be read changes nothing, and nor does an empty mount point.
    """
    store = Store(settings.store_path)
    marker = Path(spool, "off")
    with suppress(OSError, KpulseError):
        with as_service_account(settings):
            on = is_on(store)
            mounted = bool(os.listdir(store.root))
        if on and mounted:
            marker.unlink(missing_ok=True)
        elif not on and not marker.exists():
            marker.touch()


def main() -> None:
    """Follow the switch once, as the prolog asks while kpulse is off."""
    spool, config = sys.argv[1:]

    def work() -> bool:
        require_trusted(spool, "spool")
        follow_switch(spool, load_settings(config))
        return True

    run_watched(work, config, node_log("switch"))


if __name__ == "__main__":
    main()
