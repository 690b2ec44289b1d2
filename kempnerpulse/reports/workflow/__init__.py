"""Many jobs as one piece of work: a sweep or a pipeline, by its kinds of task."""
