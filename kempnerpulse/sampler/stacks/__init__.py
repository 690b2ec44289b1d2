"""Recording Python stacks through a run, in a process of the job owner's. See docs/stacks.md."""
