import os

from tests.cluster.conftest import cluster, lab  # noqa: F401

collect_ignore_glob = [] if "CLIENTS" in os.environ else ["test_*"]
