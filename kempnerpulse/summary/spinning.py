"""The signs of a GPU that spins: it is fully busy, but draws little power and moves no memory."""

SPINNING_BUSY_FRACTION = 0.96
MEMORY_TRAFFIC_FRACTION = 0.05  # More than the flicker of a GPU that only waits.
AT_LIMIT_FRACTION = 0.9  # A GPU this near its power limit is held back, and may well be at work.
# A lighter job falls by less. That counts too if it ends this far below the board's rated power.
_LIGHT_JOBS_FALL_FRACTION = 0.55
_NEAR_IDLE_FRACTION = 0.3


def most_spinning_watts(working_watts: float, rated_watts: float, fraction: float) -> float:
    """The power under which a GPU that drew `working_watts` before can hardly be at work.

    `fraction` is the setting `findings.spin_power_fraction`. An unknown rating is 0.
    """
    near_idle_watts = _NEAR_IDLE_FRACTION * rated_watts
    for_light_job = min(near_idle_watts, _LIGHT_JOBS_FALL_FRACTION * working_watts)
    return max(fraction * working_watts, for_light_job)
