"""`kpulse top`: what the running jobs are doing now."""
