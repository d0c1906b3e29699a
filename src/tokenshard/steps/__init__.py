"""The steps that the rules run, from documents to the manifest."""
