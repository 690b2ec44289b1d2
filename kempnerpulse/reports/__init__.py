"""A job's report: finding the job, building the report, and its findings."""
