"""Recipes: all that a folder of shards, or a training sample, is made from."""
