"""Reading and writing the files that hold byte-level models."""
