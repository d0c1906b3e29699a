"""The report's plots, as SVG. Labels stay text, so the browser draws any script."""

import io
import textwrap
import warnings
from collections import Counter
from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullFormatter, PercentFormatter

from tokenshard.manifest.model import BlendEntry, Stream
from tokenshard.report.facts import Facts
from tokenshard.units import format_count, format_size

_COLOURS = ("#2f6db5", "#e08a1e", "#2a9d78", "#c8497b", "#7a5cc0", "#56b0d8", "#8c6d3f", "#6b7280")
_WIDTH = 9.0
_ROW_CHARACTERS, _LEGEND_CHARACTERS = 64, 24
_SHAPES = "osD^v"
_FEW_SOURCES, _PHASES_ACROSS = 12, 4
_OFF_PLAN: Any = {"color": "#a85500", "fontweight": "bold"}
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
    """Draw each plot that there is data for, and return the SVG texts by name."""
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


def _label(name: str, width: int = _ROW_CHARACTERS) -> str:
    """Wrap a long name. Names are never shortened, since they often differ only in the middle."""
    text = "".join(character if character.isprintable() else "?" for character in name)
    return textwrap.fill(text, width)


def _row_inches(names: Sequence[str], least: float) -> float:
    """Return a height for each row that has room for the tallest label."""
    return max([least, *(0.05 + 0.155 * len(_label(name).splitlines()) for name in names)])


def _rows(axes: Axes, names: Sequence[str]) -> None:
    axes.set_yticks(range(len(names)), list(map(_label, names)), fontsize=9)
    axes.set_ylim(len(names) - 0.5, -0.5)
    axes.tick_params(axis="y", length=0)
    axes.grid(axis="x")


def _stripes(axes: Axes, rows: int) -> None:
    """Shade every other row, so that the eye can follow one across a tall plot."""
    odd = np.arange(1, rows, 2)
    axes.barh(odd, 1, 1, color="#f3f5f8", transform=axes.get_yaxis_transform(), zorder=0)


def _legend(figure: Figure, marks: Sequence[Any], names: Sequence[str]) -> None:
    labels = [_label(name, _LEGEND_CHARACTERS) for name in names]
    figure.legend(marks, labels, loc="outside right upper")


def _logarithmic(axes: Axes, label: str) -> None:
    axes.set(xscale="log", xlabel=label)
    axes.xaxis.set_major_formatter(FuncFormatter(lambda x, _: format_count(x).replace(".0", "")))
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.grid()


def _compression(facts: Facts) -> Figure:
    """Draw a bar for each tokenizer or, where there are many sources, a dot, densest first."""
    sources, count = list(facts.samples), len(facts.tokenizers)
    many = len(sources) > _FEW_SOURCES
    ratios = [
        {row["source"]: row["bytes_per_token"] or 0 for row in each.measured.source_rows()}
        for each in facts.tokenizers
    ]
    if many:
        sources.sort(key=lambda source: -sum(each[source] for each in ratios))
    inches = _row_inches(sources, 0.2 if many else 0.19 * count + 0.2)
    figure = Figure(figsize=(_WIDTH, 0.9 + len(sources) * inches))
    axes, height, rows = figure.subplots(), 0.82 / count, np.arange(len(sources))
    marks: list[Any] = []
    for number, by_source in enumerate(ratios):
        values = [by_source[source] for source in sources]
        if many:
            shape = _SHAPES[number % len(_SHAPES)]
            marks += axes.plot(values, rows, shape, color=colour(number), ms=5.5, alpha=0.85)
        else:
            places = rows + (number - (count - 1) / 2) * height
            marks.append(axes.barh(places, values, 0.88 * height, color=colour(number)))
            axes.bar_label(marks[-1], fmt="%.2f", padding=3, fontsize=8.5)
    axes.margins(x=0.08)
    axes.set(xlabel="Bytes per token (more is denser)", xlim=(0, axes.get_xlim()[1]))
    if many:
        _stripes(axes, len(sources))
        axes.tick_params(axis="x", labeltop=True)
    _rows(axes, sources)
    _legend(figure, marks, [tokenizer.name for tokenizer in facts.tokenizers])
    return figure


def _use(facts: Facts) -> Figure:
    figure, marks = Figure(figsize=(_WIDTH, 3.2)), []
    axes = figure.subplots()
    for number, tokenizer in enumerate(facts.tokenizers):
        counts = tokenizer.measured.uses
        uses = np.sort(counts[counts > 0])[::-1] if counts.any() else np.ones(1)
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


def _shares(blend: BlendEntry) -> Figure:
    """Draw a row for each source, the largest first, and a few phases side by side."""
    starts = range(0, len(blend.phases), _PHASES_ACROSS)
    groups = [blend.phases[start : start + _PHASES_ACROSS] for start in starts]
    names = list(map(_largest_first, groups))
    heights = [0.45 + len(each) * _row_inches(each, 0.22) for each in names]
    figure = Figure(figsize=(_WIDTH, 0.4 + sum(heights)))
    grid = figure.subplots(
        len(groups), len(groups[0]), squeeze=False, sharey="row", height_ratios=heights
    )
    most = max(max(s.share, s.planned_share) for phase in blend.phases for s in phase.sources)
    for row, phases, sources in zip(grid, groups, names, strict=True):
        for axes in row:
            axes.set_visible(False)
        for axes, phase in zip(row, phases, strict=False):
            axes.set(visible=True, xlim=(0, most * (1.1 + 0.07 * len(row) ** 2)), xticks=[])
            marks = _phase(axes, phase, sources)
    figure.legend(marks, ["planned", "achieved"], loc="outside upper right", ncols=2)
    return figure


def _keys(phase: Stream) -> list[str]:
    """Return a row name for each source. Repeated names are numbered, so each has its own row."""
    names = [source.name for source in phase.sources]
    return [
        f"{name} ({earlier + 1})" if (earlier := names[:at].count(name)) else name
        for at, name in enumerate(names)
    ]


def _largest_first(phases: Sequence[Stream]) -> list[str]:
    tokens: Counter[str] = Counter()
    for phase in phases:
        tokens.update({k: s.tokens for k, s in zip(_keys(phase), phase.sources, strict=True)})
    return [name for name, _ in tokens.most_common()]


def _phase(axes: Axes, phase: Stream, names: list[str]) -> list[Any]:
    rows = [names.index(key) for key in _keys(phase)]
    _stripes(axes, len(names))
    achieved = axes.barh(rows, [each.share for each in phase.sources], 0.66, color="#8fb4e0")
    planned = axes.plot([each.planned_share for each in phase.sources], rows, "k|", ms=11, mew=1.6)
    for row, each in zip(rows, phase.sources, strict=True):
        place = max(each.share, each.planned_share), row
        label = axes.annotate(f"{each.share:.2%}", place, (5, 0), textcoords="offset points")
        label.set(va="center", fontsize=8.5, in_layout=False)
        if abs(each.share - each.planned_share) > each.planned_share / 10:
            label.set(**_OFF_PLAN)  # The bar of a small source is too short to show it.
    _rows(axes, names)
    axes.set_title(_label(phase.name, _LEGEND_CHARACTERS))
    axes.spines.bottom.set_visible(False)
    return [*planned, achieved]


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
