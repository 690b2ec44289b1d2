"""Readers of the GPU logs that people already have."""
