"""The time zone in which the site's days and months begin."""

from __future__ import annotations

import os
import time
from datetime import tzinfo

from kempnerpulse.core.config import Settings
from kempnerpulse.core.errors import KpulseError


def site_zone(settings: Settings) -> tzinfo | None:
    """The configured zone, or None for the caller's own. KpulseError if there is no such zone."""
    settings.require("timezone")
    if not settings.timezone:
        return None
    from kempnerpulse.sources.text.times import find_zone

    try:
        return find_zone(settings.timezone)
    except KpulseError as error:
        raise KpulseError(f"Correct `timezone` in the configuration: {error}") from None


def enter_site_zone(settings: Settings) -> None:
    """Make the site's time zone the local one of this process, if the site has one."""
    if zone := site_zone(settings):
        os.environ["TZ"] = str(zone)
        time.tzset()


def zone_name(settings: Settings) -> str:
    """The name of the zone in force, to put on a statement."""
    if named := settings.timezone or os.environ.get("TZ", "").lstrip(":"):
        return named.rpartition("zoneinfo/")[2]
    _, has_name, name = os.path.realpath("/etc/localtime").rpartition("zoneinfo/")
    return name if has_name else "/".join(dict.fromkeys(time.tzname))
