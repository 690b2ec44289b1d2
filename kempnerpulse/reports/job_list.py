"""The list of `kpulse jobs`, from Python."""

from __future__ import annotations

import datetime
import math
import warnings
from collections.abc import Sequence

from kempnerpulse.archive.store.paths import Store
from kempnerpulse.core.caller import user_name
from kempnerpulse.core.config import load_settings
from kempnerpulse.core.errors import KpulseError
from kempnerpulse.ledger.pricing.zone import site_zone
from kempnerpulse.ledger.queries import ListedRun, current_ledger, list_runs
from kempnerpulse.ledger.selection import FILTERS, Selection, parse_moment

Moment = str | float | datetime.date | None


def list_jobs(
    *,
    since: Moment = None,
    until: Moment = None,
    everyone: bool = False,
    store: str | None = None,
    config: str | None = None,
    **filters: str | Sequence[str],
) -> dict[str, list[object]]:
    """The columns of `kpulse jobs`, as `pandas.DataFrame` takes them, with the latest run first.

    They are of your own jobs, unless `everyone`, a `user` or an `account` is given.
    """
    if unknown := filters.keys() - set(FILTERS):
        raise KpulseError(f"{min(unknown)!r} is no filter. They are {', '.join(FILTERS)}.")
    settings = load_settings(config, store and str(store))
    values = {key: [one] if isinstance(one, str) else list(one) for key, one in filters.items()}
    values["state"] = [state.upper() for state in values.get("state", ())]
    values["gpu_model"] = [model.lower() for model in values.get("gpu_model", ())]
    if not (everyone or values.get("user") or values.get("account")):
        values["user"] = [user_name()]

    def seconds(moment: Moment, default: float) -> float:
        if moment is None or isinstance(moment, int | float):
            return default if moment is None else moment
        return parse_moment(str(moment), site_zone(settings))

    selection = Selection(seconds(since, -math.inf), seconds(until, math.inf), values)
    visible = Store(settings.store_path).visible()
    with current_ledger(visible, warnings.warn, live=selection) as ledger:
        runs = [dict(run) for run in list_runs(ledger, settings, selection, "start", False, 0)]
    return {name: [run[name] for run in runs] for name in ListedRun.__annotations__}
