"""Checking a data folder against its manifest.json, whoever made it. Nothing is written."""
