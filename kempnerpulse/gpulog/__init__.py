"""GPU logs that people already have, turned into job files; and job files into logs."""
