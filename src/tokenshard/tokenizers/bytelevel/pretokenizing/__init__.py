"""Preparing text and cutting it into pretokens, before any merge."""
