"""The report's plots, as SVG. Labels stay text, so the browser draws any script."""

import io
import warnings
from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullFormatter, PercentFormatter

from tokenshard.pipeline.listing import ListedBlend
from tokenshard.report.facts import Facts
from tokenshard.units import format_count, format_size

_COLOURS = ("#2f6db5", "#e08a1e", "#2a9d78", "#c8497b", "#7a5cc0", "#56b0d8", "#8c6d3f", "#6b7280")
_WIDTH = 9.0
_LABEL_CHARACTERS = 36
_STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "tokenshard",
    "text.parse_math": False,
    "font.size": 10,
    "font.sans-serif": ["DejaVu Sans", "Verdana", "Arial"],
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#9aa3ae",
    "axes.axisbelow": True,
    "axes.titlesize": 11,
    "axes.titlelocation": "left",
    "grid.color": "#e6e9ee",
    "legend.frameon": False,
    "figure.constrained_layout.use": True,
}


def colour(number: int) -> str:
    return _COLOURS[number % len(_COLOURS)]


def draw(facts: Facts) -> dict[str, str]:
    """Each plot that there is data for, by name."""
    with matplotlib.rc_context(), warnings.catch_warnings():
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(_STYLE)
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figures = {f"blend-{n}": _shares(blend) for n, blend in enumerate(facts.blends, start=1)}
        if facts.samples:
            figures |= {"bytes-per-token": _compression(facts), "vocabulary-use": _use(facts)}
        if any(len(each.lengths) for each in facts.entries):
            figures["document-lengths"] = _lengths(facts)
        if facts.stages:
            figures["stages"] = _stages(facts)
        return {name: _svg(figure) for name, figure in figures.items()}


def _svg(figure: Figure) -> str:
    text = io.StringIO()
    figure.savefig(
        text, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"])
    )
    return text.getvalue()


def _label(name: str) -> str:
    text = "".join(character if character.isprintable() else "?" for character in name)
    half = _LABEL_CHARACTERS // 2
    return text if len(text) <= _LABEL_CHARACTERS else f"{text[: half - 1]}…{text[-half:]}"


def _rows(axes: Axes, names: Sequence[str]) -> None:
    axes.set_yticks(range(len(names)), list(map(_label, names)))
    axes.set_ylim(len(names) - 0.5, -0.5)
    axes.tick_params(axis="y", length=0)
    axes.grid(axis="x")


def _legend(figure: Figure, marks: Sequence[Any], names: Sequence[str]) -> None:
    figure.legend(marks, list(map(_label, names)), loc="outside right upper")


def _logarithmic(axes: Axes, label: str) -> None:
    axes.set(xscale="log", xlabel=label)
    axes.xaxis.set_major_formatter(FuncFormatter(lambda x, _: format_count(x).replace(".0", "")))
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.grid()


def _compression(facts: Facts) -> Figure:
    sources, count = list(facts.samples), len(facts.tokenizers)
    figure = Figure(figsize=(_WIDTH, 0.9 + len(sources) * (0.19 * count + 0.2)))
    axes, height, marks = figure.subplots(), 0.82 / count, []
    for number, tokenizer in enumerate(facts.tokenizers):
        places = np.arange(len(sources)) + (number - (count - 1) / 2) * height
        values = list(tokenizer.bytes_per_token.values())
        marks.append(axes.barh(places, values, 0.88 * height, color=colour(number)))
        axes.bar_label(marks[-1], fmt="%.2f", padding=3, fontsize=8.5)
    _rows(axes, sources)
    axes.set_xlabel("Bytes per token (more is denser)")
    axes.margins(x=0.08)
    _legend(figure, marks, [tokenizer.name for tokenizer in facts.tokenizers])
    return figure


def _use(facts: Facts) -> Figure:
    figure, marks = Figure(figsize=(_WIDTH, 3.2)), []
    axes = figure.subplots()
    for number, tokenizer in enumerate(facts.tokenizers):
        uses = tokenizer.uses if len(tokenizer.uses) else np.ones(1)
        ranks = np.unique(np.geomspace(1, len(uses), 120).round().astype(int))
        covered = np.cumsum(uses)[ranks - 1] / uses.sum()
        marks += axes.plot(ranks, covered, color=colour(number), linewidth=2)
    _logarithmic(axes, "Commonest tokens")
    axes.set(ylabel="Share of all tokens", ylim=(0, 1.03), xlim=(1, None))
    _legend(figure, marks, [tokenizer.name for tokenizer in facts.tokenizers])
    return figure


def _lengths(facts: Facts) -> Figure:
    figure, marks = Figure(figsize=(_WIDTH, 3.2)), []
    axes, entries = figure.subplots(), [each for each in facts.entries if len(each.lengths)]
    longest = max(int(each.lengths.max()) for each in entries)
    edges = 2 ** np.arange(0, np.log2(longest + 1) + 1, 0.5)
    for number, each in enumerate(entries):
        shares = np.histogram(each.lengths.clip(min=1), edges)[0] / len(each.lengths)
        marks += axes.plot(np.sqrt(edges[:-1] * edges[1:]), shares, color=colour(number), lw=2)
    _logarithmic(axes, "Tokens in a document")
    axes.set(ylabel="Share of documents", ylim=(0, None), xlim=(1, None))
    _legend(figure, marks, [each.entry.name for each in entries])
    return figure


def _shares(blend: ListedBlend) -> Figure:
    heights = [len(phase.sources) + 1 for phase in blend.phases]
    figure = Figure(figsize=(_WIDTH, 0.5 + 0.26 * (sum(heights) + len(heights))))
    grid = figure.subplots(len(heights), squeeze=False, sharex=True, height_ratios=heights)
    for axes, phase in zip(grid[:, 0], blend.phases, strict=True):
        rows = range(len(phase.sources))
        achieved = axes.barh(rows, [each.share for each in phase.sources], 0.6, color="#8fb4e0")
        planned = axes.plot([s.planned_share for s in phase.sources], rows, "k|", ms=14, mew=2)
        _rows(axes, [each.name for each in phase.sources])
        axes.set_title(_label(phase.name))
        axes.xaxis.set_major_formatter(PercentFormatter(1))
    grid[-1, 0].set_xlabel("Share of the phase's tokens")
    _legend(figure, [*planned, achieved], ["planned", "achieved"])
    return figure


def _stages(facts: Facts) -> Figure:
    stages = facts.stages
    figure = Figure(figsize=(_WIDTH, 0.7 + 0.28 * len(stages)))
    time, memory = figure.subplots(1, 2, sharey=True)
    _rows(time, [f"{s.name} ×{s.jobs:,}" if s.jobs > 1 else s.name for s in stages])
    for axes, title, values, show in (
        (time, "Time, summed over jobs", [s.seconds for s in stages], "{:,.2f} s".format),
        (memory, "Peak memory of one job", [s.memory for s in stages], format_size),
    ):
        bars = axes.barh(range(len(stages)), values, 0.62, color=colour(0 if axes is time else 2))
        axes.bar_label(bars, list(map(show, values)), padding=3, fontsize=8.5)
        axes.set(title=title, xticks=[])
        axes.tick_params(axis="y", length=0)
        axes.spines.bottom.set_visible(False)
        axes.margins(x=0.25)
    return figure
