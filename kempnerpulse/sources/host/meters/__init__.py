"""Meters of a whole node. node_meter.py makes a collector of them."""
