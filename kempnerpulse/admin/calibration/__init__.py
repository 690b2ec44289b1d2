"""Measuring what the sampler costs on this machine, and choosing its settings."""
