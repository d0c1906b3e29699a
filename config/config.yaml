# yaml-language-server: $schema=schema.json
#
# Every key, with its default; remove the # to set one. docs/configuration.md says more.
# Counts may be written 8B, 1e9 or 100_000_000, and sizes 512M or 4G.

# variants: [sp1024] # Built when no target is named.

# --- Names: data/datasets/fineweb10B_sp1024/fineweb_train_000000.bin
data_dir: data
# corpus: fineweb10B
# prefix: fineweb

# --- Documents
# docs: null              # A file, folder, glob, or hf://, s3:// or gs:// path. null: the published ones.
# docs_sha256: null       # The hash to insist on. null: the sidecar's.
# docs_tokenizer: null    # Says that docs are llm.c shards, made with this tokenizer.
# text_field: text
# text_separator: null    # Parts plain text into documents: "\n", "\n\n" or <|endoftext|>.
# include: null           # Patterns for the files of docs, such as ["*.py"].
# subset: null            # A config or folder of docs...
# split: null             # ...and a split of it.
# read_as: null           # jsonl, json, text, csv, tsv or plain_tsv, if the names leave it open.
# on_bad_doc: error       # Or skip, which leaves bad lines out and counts them.
# num_val_docs: null      # Leading documents held out. null: 1% of all, by hash; see docs/validation.md.
# val_from: null          # Or the location of the validation documents.

# --- Special tokens, code and long documents; see docs/late-phases.md
# parse_special: null     # Whether a special token's string in a document is that token.
# fim: null               # Fill in the middle, such as {rate: 0.5, spm: 0.5}.
# min_tokens: null        # Keep the documents with at least this many tokens.
# max_tokens: null        # Keep those with at most this many.

# --- Curation; see docs/curation.md
# where: null             # A SQL condition on each document's fields, such as int_score >= 3.
# dedup: none             # Or exact, or near. It works within the corpus, or a source's files.
# dedup_against: []       # Locations whose documents the corpus must not repeat.
# decontaminate: []       # Locations of benchmark items, {path, text_field} entries, or validation.

# --- Order; see docs/shuffling.md
# shuffle: null           # none, window, file or full. null: window under a cap, and else none.
# seed: 0

# --- The published export
# repo_id: willdepueoai/parameter-golf
# remote_root: datasets
# revision: main
# shards_from: docs       # Or published, which downloads ready shards.

# --- Shards
# shard_size: 100_000_000
# train_shards: null      # A count, or all. null: up to 80 of the published corpus; all of any other.
# max_train_shards: null  # Like train_shards, but fewer are no error.
# max_train_tokens: null  # Instead of train_shards.
# format: llmc            # Or megatron, datatrove or olmo.
# add_bos: null           # A start token before each document. null: only in llmc.
# add_eos: null           # An end token after it. null: in every other format.
# val_bytes: false        # Also write each validation token's source bytes.

# --- Work; neither changes a byte
# range_size: null        # Text for one encoding job. null: up to 2G, by the corpus and the cores.
# scratch_dir: null       # Where large sorts and training spill. null: under the data folder's .build/.

# --- Tokenizers. An entry refines a standard variant, or defines a new one.
# tokenizers:
#   mine:
#     kind: superbpe          # Or sentencepiece, bpe, boundless, byte.
#     vocab_size: 32768
#     model: null             # A path, an hf:// path or published: use it, and do not train.
#     delimiter: null         # The token before each document. null: the model's own.
#     end_token: null         # The token after each document. null: the model's own.
#     chat_template: null     # A Jinja file that renders chats. null: the model's own.
#     text_transform: null    # caseops: replace capitals by markers before the model sees the text.
#     source_spec: null       # Its entry in a tokenizer config of parameter-golf's.
#     train_bytes: 1G         # Train on a sample of the training documents, of this size...
#     train_docs: null        # ...and this count. null: no limit.
#     train_on_val: false     # Sample validation too, as parameter-golf does.
#     train_on: null          # A blend file to sample by weight, instead of docs.
#     memory: null            # The most that training may use.
#     recipe: null            # SentencePiece: lossless, or parameter-golf as for its exports.
#     trainer_overrides: {}   # Passed to sentencepiece.
#     pattern: null           # The pre-tokenizer of the byte-level kinds.
#     special_tokens: ["<|endoftext|>"]
#     special_tokens_first: false
#     parity: null            # {}: share the merges fairly among the sources of train_on.
#     normalizer: null        # nfc: compose accents before splitting.
#     transition: null        # SuperBPE: merges before superwords, or a share. null: 90%.
#     extend: null            # A tokenizer to add tokens to; for SuperBPE, its first stage.
#     superword_pattern: null # marks (the default), authors, digits, or a regular expression.
#     max_words: 4
#     banned: [": "]
#     tau: 1.1                # BoundlessBPE: the deletion threshold; 1.1 deletes nothing.

# --- Blends: data/blends/<name>. See docs/blends.md.
# blends:
#   mix:
#     tokenizer: gpt2
#     val_docs: null          # From each source. null: 1%, at most 1,000.
#     text_separator: null    # By default, the top level's.
#     format: llmc            # So are these six.
#     add_bos: null
#     add_eos: null
#     parse_special: null
#     where: null
#     dedup: none
#     decontaminate: []
#     max_epochs: 4
#     shuffle: null           # window, unless it is file, full or none.
#     seed: 0                 # Both are the top level's, if it sets them.
#     phases:
#       - {name: phase1, blend: phase1.json, tokens: 9.4B}
