"""Put questions to an implementation of the Slurm interface, from inside the test cluster."""

import json
import shlex

from kempnerpulse.sources.slurm.client import QueueEntry, SlurmUnavailable
from kempnerpulse.sources.slurm.controller import NodeState

# The first two are named directly, so that pyslurm cannot pass by falling back.
IMPLEMENTATIONS = {
    "commands": "CommandController()",
    "pyslurm": "PyslurmController(find_pyslurm())",
    "chosen": "connect()",
}
PROGRAM = """
import json
from kempnerpulse.sources.slurm.client import SlurmUnavailable
from kempnerpulse.sources.slurm.controller import connect
from kempnerpulse.sources.slurm.via_commands import CommandController
from kempnerpulse.sources.slurm.via_pyslurm import PyslurmController, find_pyslurm
try:
    print(json.dumps({{"answer": {}.{}}}, default=vars))
except SlurmUnavailable as error:
    print(json.dumps({{"unavailable": str(error)}}))
"""


class Remote:
    """A Controller that runs as an ordinary user of the cluster."""

    def __init__(self, lab, implementation, **env):
        self.lab = lab
        self.implementation = implementation
        self.env = env

    def cluster_name(self):
        """The cluster's name."""
        return self._ask("cluster_name()")

    def queue(self, job_id, timeout_seconds=20):
        """The controller's entries for an id."""
        rows = self._ask(f"queue({job_id!r}, {timeout_seconds})")
        return [QueueEntry(**row) for row in rows]

    def nodes(self):
        """Every node's state."""
        return [NodeState(*row) for row in self._ask("nodes()")]

    def _ask(self, call):
        program = PROGRAM.format(IMPLEMENTATIONS[self.implementation], call)
        settings = [f"{name}={value}" for name, value in self.env.items()]
        command = shlex.join(["env", *settings, "python", "-c", program])
        reply = json.loads(self.lab.sh(command, "bob"))
        if "unavailable" in reply:
            raise SlurmUnavailable(reply["unavailable"])
        return reply["answer"]
