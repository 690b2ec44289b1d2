"""Job files that no hook recorded: from `kpulse run` and from imported logs."""
