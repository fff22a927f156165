"""The manual's plots."""

from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from .loaders import HEADRACE, HEADRACE_WITHIN_EPOCHS, TORCH, TORCH_TUNED

_COLOURS = {TORCH: "#d1495b", TORCH_TUNED: "#e09f3e", HEADRACE: "#2b7bba"}
_IDLENESS = "idleness, % (simulated accelerator)"
_STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "headrace",  # so that the same figures give the same file
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}


def _percent(figures: list[dict[str, float]]) -> tuple[list[float], list[list[float]]]:
    """The medians, and how far the range reaches either way."""
    below = [100 * (one["median"] - one["lowest"]) for one in figures]
    above = [100 * (one["highest"] - one["median"]) for one in figures]
    return [100 * one["median"] for one in figures], [below, above]


def _traces(results: dict[str, Any]) -> Figure:
    figure = Figure((7.5, 2.7), layout="constrained")
    axes = figure.subplots()
    for place, (name, colour) in enumerate(_COLOURS.items()):
        medians, spread = _percent([one["loaders"][name]["idleness"] for one in results.values()])
        places = [number + 0.27 * (place - 1) for number in range(len(results))]
        bars = axes.bar(places, medians, 0.25, yerr=spread, color=colour, label=name, ecolor="#555")
        axes.bar_label(bars, fmt="%.1f", fontsize=8)
    axes.set_xticks(range(len(results)), list(results))
    axes.set_title(f"{_IDLENESS}; lower is better", loc="left", fontsize=10)
    axes.margins(y=0.12)
    figure.legend(loc="outside right center")
    return figure


def _paper(results: dict[str, Any]) -> Figure:
    figure = Figure((9, 3), layout="constrained")
    for axes, (axis, points) in zip(figure.subplots(1, 3), results.items(), strict=True):
        for name, colour in (_COLOURS | {HEADRACE_WITHIN_EPOCHS: "#8fc1e3"}).items():
            known = {int(value): row[name] for value, row in points.items() if name in row}
            medians, spread = _percent(list(known.values()))
            axes.errorbar(list(known), medians, spread, marker="o", color=colour, label=name)
        axes.set(xlabel=axis, ylim=(0, None))
    figure.axes[0].set_ylabel(_IDLENESS)
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=4)
    return figure


def draw(results: dict[str, Any], folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    with matplotlib.rc_context(_STYLE):
        for name, plot in (("traces", _traces), ("paper", _paper)):
            if name in results:
                plot(results[name]).savefig(folder / f"{name}.svg", metadata={"Date": None})
