"""GPUs: a node's devices, their vendors, and readings of them in canonical units."""
