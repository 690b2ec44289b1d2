"""The web application: the commands' reports as pages, for the user who runs it."""
