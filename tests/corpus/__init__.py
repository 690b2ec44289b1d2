"""Real small programs with planted faults, which `make corpus` runs on the test cluster."""
