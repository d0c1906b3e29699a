"""Learning merges from the counts, in bounded memory."""
