"""CPU, memory and energy counters of the host. Roots of /proc and /sys are parameters."""
