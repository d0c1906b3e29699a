"""BoundlessBPE: its tokenizer, its file format, and the plain encoder that defines its ids."""
