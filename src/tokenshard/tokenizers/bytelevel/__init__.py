"""Byte-level BPE: tiktoken's vocabularies, `tokenizer.json` files and BoundlessBPE models."""
