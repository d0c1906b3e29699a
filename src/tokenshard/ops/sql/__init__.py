"""The SQL of `where`: checking a condition, and testing rows with DuckDB."""
