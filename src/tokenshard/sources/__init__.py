"""Where documents come from: listing, fetching and scanning files, and holding some out."""
