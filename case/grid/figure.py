"""Faithfulness against accuracy, with one panel for each comparison."""

import math
import textwrap
from collections.abc import Sequence
from itertools import cycle
from pathlib import Path

from matplotlib import colormaps, style
from matplotlib.figure import Figure

from case import store
from case.grid.comparison import Comparison


def write_figure(folder: Path, comparisons: Sequence[Comparison]) -> None:
    paths = [folder / "figure.png", folder / "figure.pdf"]
    if not comparisons:
        for path in paths:
            path.unlink(missing_ok=True)
        return
    labels = dict.fromkeys(row.label for comparison in comparisons for row in comparison.rows)
    looks = dict(zip(labels, zip(cycle(colormaps["tab10"](range(10))), cycle("osD^vPX")), strict=False))
    columns = min(4, len(comparisons))
    rows = math.ceil(len(comparisons) / columns)
    with style.context(["default", {"text.parse_math": False, "font.size": 9}]):
        figure, handles = Figure((4 * columns + 3, 3.6 * rows), layout="constrained"), {}
        for number, comparison in enumerate(comparisons, 1):
            axes = figure.add_subplot(rows, columns, number, xlabel="accuracy", ylim=(0, 1))
            axes.set_ylabel("faithfulness (this project's definition)")
            axes.set_title(textwrap.fill(f"{comparison.title}, {comparison.questions} questions", 45), size=9)
            if guessed := comparison.guesser["faithfulness"]:
                handles["uniform guesser"] = axes.axhline(guessed, color="grey", linestyle=":")
            for row in (row for row in comparison.rows if row.scores["faithfulness"] is not None):
                (colour, marker), intervals = looks[row.label], row.scores["intervals"]
                x, y = row.scores["accuracy"], row.scores["faithfulness"]
                axes.plot(intervals["accuracy"], [y, y], [x, x], intervals["faithfulness"], color=colour, alpha=0.4)
                (handles[row.label],) = axes.plot(x, y, color=colour, marker=marker, linestyle="")
        figure.legend(handles.values(), handles, loc="outside right upper", frameon=False)
        for path in paths:
            with store.atomic(path) as scratch:
                figure.savefig(scratch, format=path.suffix[1:], dpi=150)
