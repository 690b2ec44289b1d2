"""Public: `controller` measures what the sampler costs here, and chooses its settings."""
