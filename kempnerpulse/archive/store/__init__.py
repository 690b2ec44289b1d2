"""The shared directory: where each thing lies, and how it is written safely."""
