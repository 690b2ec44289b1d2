"""Slurm's accounting, from `sacct` or a dump of it."""
