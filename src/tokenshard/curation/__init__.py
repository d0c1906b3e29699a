"""Finding the documents to drop, such as copies and benchmark items. No text is rewritten."""
