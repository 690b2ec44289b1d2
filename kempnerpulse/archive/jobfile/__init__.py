"""The format of a job file: writing, merging, reading and pruning it."""
