"""kpulse inside a job's own program: phases, steps, tokens, and the energy so far.

`kpulse client` copies this package into any environment. So it needs only Python 3.9, and imports
nothing else of kpulse.
"""

from .channel import annotate, phase
from .meter import energy
from .trainers import follow

__all__ = ["annotate", "energy", "follow", "phase"]
