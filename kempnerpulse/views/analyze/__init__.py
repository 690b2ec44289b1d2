"""The topics of `kpulse analyze`. `topics` lists them, and `layout` lays their results out."""
