"""Sending mail: warnings, digests, and the reports that Slurm's own notices carry."""
