"""Self-contained HTML pages. `page` has what they share, and `job` is a job's own."""
