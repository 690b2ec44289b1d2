"""The cluster and kpulse's own health in Prometheus' text format."""
