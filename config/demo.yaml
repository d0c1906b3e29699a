# `make demo` writes the documents, and then runs the workflow with this file.
data_dir: demo/data
docs: demo/docstrings.jsonl
corpus: pydocs
prefix: pydocs
variants: [sp1024, byte260]
shard_size: 400K
