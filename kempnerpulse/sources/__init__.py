"""Everything that reads the outside world: the host, GPUs, Slurm and people's files."""
