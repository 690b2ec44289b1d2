"""A row for each run, in Parquet, queried with DuckDB."""
