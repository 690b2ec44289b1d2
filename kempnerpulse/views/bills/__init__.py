"""Bills, in every format. All take a `Bills`, and show nothing that is not in it."""
