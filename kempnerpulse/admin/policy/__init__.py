"""Policies: warning the owners of jobs that do no work, and cancelling those jobs."""
