# `make demo` writes the documents, and then runs the workflow with this file.
data_dir: demo/data
docs: demo/docstrings.jsonl
corpus: pydocs
prefix: pydocs
variants: [sp1024, byte260]
shard_size: 400K

# A two-phase blend, with a tokenizer of its own:
#   snakemake demo/data/blends/pymix --configfile config/demo.yaml
tokenizers:
  bpe2048: {train_on: config/blends/demo_phase1.json, train_bytes: 1M}
blends:
  pymix:
    tokenizer: bpe2048
    val_docs: 50
    phases:
      - {name: phase1, blend: config/blends/demo_phase1.json, tokens: 500K}
      - {name: phase2, blend: config/blends/demo_phase2.json, tokens: 100K}
