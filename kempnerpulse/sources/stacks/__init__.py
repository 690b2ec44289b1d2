"""Python stacks, read from outside with py-spy. Nothing here may run as root."""
