"""Installs kpulse on a cluster. Each part plans its changes, and none is made until all have."""
