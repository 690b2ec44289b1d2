"""The catalogue: what each measured value is called, its unit and its kind."""
