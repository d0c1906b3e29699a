"""`tokenshard prune`."""

from pathlib import Path
from typing import Annotated

import typer

from tokenshard.cli.options import Assignments, Docs, TextField, Threads, VocabSize
from tokenshard.parallel import available_cores


def prune(
    docs: Docs,
    out: Annotated[Path, typer.Argument(help="FOLDER/tokenizer.json, in a new folder.")],
    tokenizer: Annotated[str, typer.Option(help="A byte-level BPE model: a path or a name.")],
    vocab_size: VocabSize,
    threads: Threads = None,
    text_field: TextField = None,
    assignments: Assignments = None,
) -> None:
    """Cut a vocabulary down to the tokens that the documents use most."""
    from tokenshard.config.overrides import READING_KEYS, Overrides
    from tokenshard.documents import Reading
    from tokenshard.documents.locations import open_documents
    from tokenshard.training.pruning import prune_to_file

    chosen = Overrides.parse(
        assignments or [], READING_KEYS, text_field=text_field, vocab_size=vocab_size
    )
    documents = open_documents(docs, Reading(**chosen.reading, stream=True))
    size = chosen.tokenizer.vocab_size or 0
    prune_to_file(tokenizer, size, documents, out, threads or available_cores())
