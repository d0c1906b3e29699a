"""manifest.json: its schema, and how it is read and written."""

NAME = "manifest.json"
FORMAT_KEY, FORMAT = "format_version", 1
