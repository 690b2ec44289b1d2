"""The topics of `kpulse analyze`. `table` lists them, and `views` lays their results out."""
