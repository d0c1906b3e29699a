# In FineWeb-Edu's manner: well-scored pages of one crawl, without near copies or test questions.
# Only the files that 10 shards need are fetched.
#   snakemake --configfile config/fineweb_edu.yaml
corpus: edu
prefix: edu
variants: [gpt2]
docs: hf://HuggingFaceFW/fineweb-edu-score-2/data/CC-MAIN-2024-10/*.parquet
num_val_docs: 10000
train_shards: 10

where: int_score >= 3 AND language_score > 0.9
dedup: near
decontaminate:
  - validation
  - {path: hf://openai/gsm8k/main/test-*.parquet, text_field: question}
  - {path: hf://cais/mmlu/all/test-*.parquet, text_field: question}
