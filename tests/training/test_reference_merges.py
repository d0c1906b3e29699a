"""Our superword merges against the hashes of what their authors' programs learned on the same text.

The text is that of `support.pinned_text`. Never take a hash here from our own output.
"""

import numpy as np
import pytest
from support import pinned_text
from support.hub import sha256
from support.training import train

from tokenshard import load_tokenizer

# Made by bpe/trainer.rs and word.rs of alisawuffles/tokenizers-superbpe at 757f2a5, compiled
# unchanged and run on one thread. tokenizers 0.23.3 split each line of the text for it, by the two
# patterns of PythonNut/superbpe at bbd0976. Each hash is of a stage's new lines of merges.txt.
SUPERBPE_STAGE_1 = "f67bdfa758ff8176a08243c0716ef20ba7b1fb209b3ef17bd46fc01724bbcbff"
SUPERBPE_STAGE_2 = "7926adfa5d7339a6c2f537aedf6d1855fc19ca5470aae99b33fe7bb61dcc3352"

# Made by the Python BpeTrainer, BoundlessBpeTrainer and Tokenizer of
# kensho-technologies/fastboundlessbpe at c2dce31, with 1,200 tokens, no blowup, and <|endoftext|>.
# The models are by tau. Their encoder fails on this text with the model that has deletions.
BOUNDLESS_MODELS = {
    1.1: "499cfc54aec31ce6d324503700c448f7f2080471f463851573f4caaff6ac50cd",
    0.9: "de7141775fcabcee28dc6320194303c4e450fe8a27ecc2f9c43f44cedc151520",
}
BOUNDLESS_IDS = "a057b8951660bf4a89a11269c80d34f867389e7ded7b256d0d8657436b16476a"

TEXTS = pinned_text.documents()


def test_superbpe_learns_its_authors_merges_in_both_stages(tmp_path):
    """On this text, their trainer skips merges both for a colon and for too many words."""
    trained = train(
        tmp_path,
        TEXTS,
        kind="superbpe",
        vocab_size=257 + 500 + 745,
        transition=500,
        superword_pattern="authors",
    )
    _, *merges = trained.files[1].read_bytes().splitlines(keepends=True)
    assert sha256(b"".join(merges[:500])) == SUPERBPE_STAGE_1
    assert sha256(b"".join(merges[500:])) == SUPERBPE_STAGE_2


@pytest.mark.parametrize("tau", BOUNDLESS_MODELS)
def test_boundless_writes_its_authors_model(tmp_path, tau):
    trained = train(tmp_path, TEXTS, kind="boundless", vocab_size=1201, tau=tau)
    assert sha256(trained.files[0].read_bytes()) == BOUNDLESS_MODELS[tau]


def test_boundless_gives_its_authors_ids(tmp_path):
    tokenizer = load_tokenizer(train(tmp_path, TEXTS, kind="boundless", vocab_size=1201).files[0])
    ids = np.concatenate([tokenizer.encode(text) for text in TEXTS]).astype("<u4")
    assert sha256(ids.tobytes()) == BOUNDLESS_IDS
