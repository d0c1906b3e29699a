"""The settings, checked before anything reads them."""
