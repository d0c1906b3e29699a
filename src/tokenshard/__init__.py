"""Turn pre-training documents into tokenizers and token shards."""
