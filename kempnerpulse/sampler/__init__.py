"""The process that runs beside each job. It imports only the standard library and pynvml."""
