"""Reading the documents and counting their words, in bounded memory."""
