"""One trainer for each kind of tokenizer, and what they share."""
