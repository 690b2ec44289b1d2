"""Questions to Slurm's controller, and the reading of its answers and of gres.conf."""
