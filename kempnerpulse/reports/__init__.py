"""From what a user typed to reports: of job files, running jobs and the ledger."""

from .find import find_reports

__all__ = ["find_reports"]
