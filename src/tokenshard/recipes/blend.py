"""The recipe of a blend."""

from collections.abc import Iterator
from pathlib import Path

from tokenshard.config.blend import BlendSettings
from tokenshard.config.settings import Settings
from tokenshard.errors import InputError, suggest
from tokenshard.formats import FORMATS
from tokenshard.recipes.blend_file import BlendFile, load_blend_file
from tokenshard.recipes.recipe import Benchmarks, Cutter, HeldOut, Naming, Order, Phase, Recipe

MOST_DEFAULT_VAL_DOCS = 1000


def blend_settings(settings: Settings, name: str) -> BlendSettings:
    if name not in (blends := settings.blends):
        remedy = suggest(name, blends) if blends else "Define it under `blends` in the config."
        raise InputError(f"Unknown blend {name!r}.\n{remedy}")
    return blends[name]


def blend_recipe(settings: Settings, name: str) -> Recipe:
    blend, phases = blend_settings(settings, name), list[Phase]()
    for each in blend.phases:
        earlier = [entry for phase in phases for entry in phase.entries]
        file = load_blend_file(Path(each.blend).expanduser(), blend, settings.skip_bad, earlier)
        named = blend.decontaminate if each.decontaminate is None else each.decontaminate
        benchmarks = Benchmarks.of(named, settings.skip_bad)
        held = tuple(held_out_by(file, blend.val_docs))
        tokens = None if each.tokens == "all" else each.tokens
        phases.append(phase := file.phase(each.name, tokens, held, benchmarks))
        if tokens is None and len(phase.sources) > 1 and FORMATS[blend.format].mixes_sources:
            raise InputError(
                f"blends.{name}: `tokens: all` leaves the weights to the trainer, but the format "
                f"{blend.format} mixes the sources of {each.name} itself.\n"
                "Give a budget, a blend file with one source, or `format: megatron`."
            )
    return Recipe(
        tuple(phases),
        Order(blend.shuffle or "window", blend.seed),
        Cutter(settings.shard_size, FORMATS[blend.format].whole_documents, joins_tail=True),
        Naming(with_source=True),
        blend.max_epochs,
    )


def held_out_by(file: BlendFile, val_docs: int | None) -> Iterator[HeldOut]:
    """Yield the file's lists `valid` and `test`, and a part of each source if it has no `valid`."""
    for entry in file.train:
        if entry.weight and not file.valid and val_docs != 0:
            docs = val_docs or MOST_DEFAULT_VAL_DOCS
            yield HeldOut("val", entry, "lowest" if val_docs else "default", docs)
    yield from (HeldOut("val", entry) for entry in file.valid if entry.weight)
    yield from (HeldOut("test", entry) for entry in file.test if entry.weight)


def lone_phase(settings: Settings, path: str, tokens: int | None) -> Phase:
    """Return the phase of a blend file that is in no blend, and so inherits from the top level."""
    file = load_blend_file(Path(path).expanduser(), settings, settings.skip_bad)
    benchmarks = Benchmarks.of(settings.decontaminate, settings.skip_bad)
    return file.phase(file.path.stem, tokens, tuple(held_out_by(file, 0)), benchmarks)
