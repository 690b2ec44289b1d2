"""Output for programs: JSON, CSV and GPU records."""
