"""What each format of `kpulse workflow` is given."""

from __future__ import annotations

from typing import NamedTuple

from kempnerpulse.reports.workflow.model import Workflow
from kempnerpulse.views.statement import Statement


class WorkflowOutput(NamedTuple):
    """A workflow, with the statement of the same jobs, which knows what their figures rest on."""

    workflow: Workflow
    statement: Statement
