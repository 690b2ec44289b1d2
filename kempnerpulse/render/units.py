"""Numbers with their units, for people."""

from ..units import *  # noqa: F403
