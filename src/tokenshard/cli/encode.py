"""`tokenshard encode`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from tokenshard import console
from tokenshard.cli.options import Assignments, Docs, TextField, Threads
from tokenshard.config import environment
from tokenshard.errors import InputError
from tokenshard.parallel import available_cores


def encode(
    docs: Docs,
    out: Annotated[Path, typer.Argument(help="The shard to write.")],
    tokenizer: Annotated[str, typer.Option(help="A model file, an hf:// path, or a name: gpt2.")],
    threads: Threads = None,
    delimiter: Annotated[
        str | None, typer.Option(help="The token before each document.", show_default="the model's")
    ] = None,
    text_field: TextField = None,
    assignments: Assignments = None,
) -> None:
    """Encode every document into one llm.c shard."""
    from tokenshard.documents import Reading
    from tokenshard.documents.locations import open_documents
    from tokenshard.formats import DEFAULT_FORMAT, VocabularyFacts
    from tokenshard.ops import in_context, ops_of
    from tokenshard.ops.base import EncodingOp
    from tokenshard.ops.parse_special import require_choice
    from tokenshard.shards import boundaries, encode_file
    from tokenshard.tokenizers import Options, identify, load

    options, reading = Options(delimiter), Reading("text" if text_field is None else text_field)
    add_bos = add_eos = None
    given, template = dict[str, Any](), None
    # Skip this when possible: validating settings takes longer than encoding a small file.
    if assignments:
        from tokenshard.config.overrides import ENCODING_KEYS, Overrides

        chosen = Overrides.parse(
            assignments, ENCODING_KEYS, model=tokenizer, delimiter=delimiter, text_field=text_field
        )
        options, reading = Options.of(chosen.tokenizer), Reading(**chosen.reading)
        add_bos, add_eos = chosen.top.add_bos, chosen.top.add_eos
        given, template = chosen.top.model_dump(exclude_defaults=True), chosen.tokenizer.template()
    if out.exists() and out.stat().st_size:
        try:
            DEFAULT_FORMAT.open(out)
        except InputError:
            raise InputError(
                f"{out}: this file exists, and is not a shard.\nName another, or remove it."
            ) from None
    elif out.exists() and not out.is_file():
        raise InputError(f"{out}: this is not a regular file.\nName the shard to write.")
    _, source = identify(tokenizer)
    model = load(source, options)
    if model.library_reason:
        console.say(f"{tokenizer} is encoded slowly, by a library: {model.library_reason}.")
    threads = threads or environment.encoder_threads(model.kind) or available_cores()
    vocabulary = VocabularyFacts(model.vocab_size, model.bos_id, model.eos_id, "", add_bos, add_eos)
    delimiters = DEFAULT_FORMAT.delimiters(vocabulary)
    boundaries.require_chosen_end(delimiters, boundaries.other_end_token(model, source))
    if options.end_token is not None and delimiters.end is None:
        raise InputError(
            "end_token has no effect here.\nRemove it, or set add_eos=true to write it."
        )
    context = {"seed": given.get("seed", 0), "delimiters": delimiters}
    context |= {"template": template, "model_files": None}
    ops = in_context(ops_of(given, EncodingOp), context, has_chats=True)
    documents = open_documents(docs, reading)
    if "parse_special" not in given:
        require_choice(docs, documents.parts, model)
    tokens = encode_file(model, documents, out, threads, delimiters, ops)
    console.say(f"Wrote {tokens:,} tokens to {out}.")
    boundaries.announce(out, model, delimiters)
