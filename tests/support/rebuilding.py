"""`tokenshard rebuild`, in this process."""

import json
from pathlib import Path

from support.steps import complete
from tokenshard.published.rebuilding import TokenizerConfig, prepare


def only_keys_of(expected, found):
    """`found`, without the keys that we add."""
    if isinstance(expected, dict):
        return {key: only_keys_of(expected[key], found[key]) for key in expected}
    if isinstance(expected, list):
        return [only_keys_of(*pair) for pair in zip(expected, found, strict=True)]
    return found


def prepared(specs, *, skip_byte=False, train_docs=None, reuse=(), **config):
    Path("specs.json").write_text(json.dumps(specs))
    tokenizers = TokenizerConfig(Path("specs.json"))
    tokenizers.amend(skip_byte=skip_byte, train_docs=train_docs, reuse=reuse)
    config = {"max_train_tokens": None, "num_val_docs": None} | config
    return json.loads(prepare(config, tokenizers).read_text())


def rebuild(specs, **flags):
    """Returns the rules that ran."""
    config = prepared(specs, **flags)
    targets = [f"datasets/fineweb10B_{name}" for name in config["variants"]]
    return [rule for target in targets for rule in complete(target, **config)]
