"""The real Slurm cluster of the tests, and helpers for tests that use it."""
