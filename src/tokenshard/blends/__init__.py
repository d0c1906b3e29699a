"""Weighted, phased blends of many sources."""
