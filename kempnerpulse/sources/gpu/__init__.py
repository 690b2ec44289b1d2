"""GPUs: the devices of a node, and readings of them in canonical units."""
