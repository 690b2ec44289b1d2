"""What resources are worth beside each other, to rank waste where the site has no rates."""

# Roughly what clusters charge.
CORE_HOURS_PER_GPU_HOUR = 32.0
CORE_HOURS_PER_GIB_HOUR = 1 / 16
