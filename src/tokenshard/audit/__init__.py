"""How many bytes of text a run of tokens stands for, and what a tokenizer loses."""
