"""The threads that read a job's GPUs."""
