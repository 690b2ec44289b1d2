"""Pure functions from samples to figures. Only `series`, `gpu` and `node` load numpy."""
