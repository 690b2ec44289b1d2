"""The store: journals sealed into parts, parts merged into job files, and those read back."""
