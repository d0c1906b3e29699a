"""Choosing documents: by a condition, as copies, or for contamination. Nothing is rewritten."""
