# The workflow's own settings.
smoothing: 0.1

# What the module is given. It takes the keys of docs/configuration.md.
tokenshard:
  docs: ../../demo/docstrings.jsonl # `make demo` writes it.
  corpus: toy
  prefix: toy
  num_val_docs: 20
  shard_size: 500_000
