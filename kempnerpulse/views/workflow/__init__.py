"""The output of `kpulse workflow`: a table, settings to paste, and a paragraph for a paper."""
