"""Merging pretokens into ids, and spelling ids as text."""
