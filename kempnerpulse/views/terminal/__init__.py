"""Output drawn for a terminal."""
