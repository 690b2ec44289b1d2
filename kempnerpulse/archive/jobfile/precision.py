"""How many of a GPU reading's digits a job file keeps.

The driver works out activity and traffic to sixteen digits, of which the last dozen are noise.
Noise does not compress, and those readings are a third of a long job's file.
"""

from __future__ import annotations

import numpy as np

from kempnerpulse.core.metrics.gpu import STORED_FIELDS
from kempnerpulse.summary.series import Array

NOISY_FIELDS = frozenset(field.name for field in STORED_FIELDS if field.unit in ("fraction", "B/s"))
_KEPT_BITS = 14  # Of a float32's 24. That is four digits.
_EXACT_DECIMALS = 4


def without_noise(values: Array) -> Array:
    """The values to within one part in 16,384.

    One that is round, such as 0.63, or that a float32 holds exactly has no noise, and stays.
    """
    mantissas, exponents = np.frexp(values)
    rounded = np.ldexp(np.rint(np.ldexp(mantissas, _KEPT_BITS)), exponents - _KEPT_BITS)
    is_round = np.abs(values - values.round(_EXACT_DECIMALS)) < 1e-12
    return np.where(is_round | (values == values.astype(np.float32)), values, rounded)
