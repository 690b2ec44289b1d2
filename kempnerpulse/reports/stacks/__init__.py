"""What a job's Python stacks say. See docs/stacks.md."""
