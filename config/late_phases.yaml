# A run in three phases, from the documents that `make demo` writes:
#   snakemake --configfile config/late_phases.yaml
data_dir: demo/late
format: megatron
tokenizers:
  chatty:
    kind: bpe
    vocab_size: 2048
    train_on: config/blends/demo_phase1.json
    train_bytes: 1M
    chat_template: config/chatml.jinja
    special_tokens:
      [<|endoftext|>, <|im_start|>, <|im_end|>, <|fim_prefix|>, <|fim_middle|>, <|fim_suffix|>]
blends:
  run:
    tokenizer: chatty
    max_epochs: 1
    phases:
      - {name: main, blend: config/blends/late_main.json, tokens: 200K}
      - {name: anneal, blend: config/blends/late_anneal.json, tokens: 50K}
      - {name: long, blend: config/blends/late_long.json, tokens: 30K}
