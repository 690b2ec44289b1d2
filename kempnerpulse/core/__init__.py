"""What every other package builds on: settings, errors, units, the job and the metrics."""
