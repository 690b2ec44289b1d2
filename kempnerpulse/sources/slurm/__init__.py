"""What Slurm tells us, and how it spells it."""
