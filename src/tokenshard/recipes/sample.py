"""The recipe of a tokenizer's sample."""

from dataclasses import replace

from tokenshard.config.settings import Settings
from tokenshard.config.tokenizer import TokenizerSettings
from tokenshard.config.variants import variant
from tokenshard.errors import InputError
from tokenshard.recipes.blend import blend_recipe, lone_phase
from tokenshard.recipes.recipe import HeldOut, Order, Phase, Recipe


def corpus_sample_recipe(corpus: Recipe, tokenizer: TokenizerSettings, is_leading: bool) -> Recipe:
    """Return the recipe of a sample of the corpus, on which no cap or order has any effect."""
    [phase] = corpus.phases
    phase = _holding_out(phase, () if tokenizer.train_on_val else phase.held_out)
    order = Order("none" if is_leading else "window")
    return Recipe((phase,), order, drops_copies=corpus.drops_copies)


def train_on_recipe(settings: Settings, name: str, *also_held: HeldOut) -> Recipe:
    """Return the recipe of `train_on`, which leaves out what the variant's blends hold out.

    Only their first phases matter, since a later one never holds out text that the sample has.
    """
    tokenizer = variant(settings, name).settings
    if tokenizer.train_on_val:
        raise InputError(
            f"tokenizers.{name}: `train_on` never takes validation text.\nRemove train_on_val."
        )
    phase = lone_phase(settings, str(tokenizer.train_on), None)
    users = (blend for blend, own in settings.blends.items() if own.tokenizer == name)
    others = (held for blend in users for held in blend_recipe(settings, blend).phases[0].held_out)
    return Recipe((_holding_out(phase, (*phase.held_out, *others, *also_held)),))


def _holding_out(phase: Phase, held: tuple[HeldOut, ...]) -> Phase:
    """Return the phase with no cap, holding out `held`. If that is empty, so is `validation`."""
    benchmarks = phase.benchmarks if held else replace(phase.benchmarks, held_out=False)
    return replace(phase, tokens=None, held_out=held, benchmarks=benchmarks)
