import os
from pathlib import Path

import pytest

from tests.cluster.conftest import cluster, lab  # noqa: F401

collect_ignore_glob = [] if "FRAMEWORKS" in os.environ else ["test_*"]


@pytest.fixture
def programs():
    """The directory of the environment that has the frameworks, and not kpulse."""
    return Path(os.environ["FRAMEWORKS"], "bin").absolute()
