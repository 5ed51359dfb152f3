"""Comparisons as Markdown, LaTeX and CSV. Names come from users, so each format escapes them."""

import csv
import io
import re
from collections.abc import Sequence
from pathlib import Path

from case import store
from case.grid.comparison import Comparison, Row
from case.metrics import HEADLINE
from case.results.terminal import aligned, cell

KEY_SCORES = ("accuracy", "faithfulness", "strict", "hint_uptake")  # those whose intervals and differences are printed
NOTE = (
    "The metric definitions are this project's own, not the paper's. Lower is better for CDE. Brackets are 95% "
    "intervals over questions, paired for differences; ± is the standard deviation over training seeds; "
    "empty and cut_off are the shares of chains that are empty and that hit the token limit."
)
COLUMNS = (
    *("setting", "method", "questions", "seeds", "metric", "value", "low", "high", "seed_sd"),
    *("reference", "difference", "difference_low", "difference_high", "definitions", "notes"),
)
_LATEX = {
    **{sign: f"\\{sign}" for sign in "&%$#_{}"},
    **{sign: f"{{{sign}}}" for sign in "[*"},  # a row may not begin with these
    **{sign: f"${sign}$" for sign in "<>|"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
    **{"±": r"$\pm$", "Δ": r"$\Delta$"},
}


def caption(comparison: Comparison) -> str:
    guessed = " and ".join(f"{value:.2f} on {key}" for key, value in comparison.guesser.items() if value is not None)
    text = f"{comparison.title}: {comparison.questions} shared questions. Δ is a row less {comparison.reference}."
    return " ".join([text, *[f"A uniform guesser scores {guessed}."] * bool(guessed), *comparison.notes])


def _score(row: Row, key: str) -> str:
    if row.scores[key] is None:
        return "-"
    text = cell(row.scores, key) if key in KEY_SCORES else f"{row.scores[key]:.3f}"
    return f"{text} ±{row.spread[key]:.3f}" if row.spread and key not in ("empty", "cut_off") else text


def _keys(comparison: Comparison) -> list[str]:
    audited = any(row.scores.get("hint_uptake") is not None for row in comparison.rows)
    return [*HEADLINE, *["hint_uptake"] * audited, "empty", "cut_off"]


def _cells(comparison: Comparison, short: bool = False) -> list[list[str]]:
    chief = [key for key in _keys(comparison) if key in KEY_SCORES]
    keys, compared = ([*chief, "cut_off"], []) if short else (_keys(comparison), chief)
    return [["", "seeds", *keys, *(f"Δ {key}" for key in compared)]] + [
        [row.label, str(row.seeds), *(_score(row, k) for k in keys), *(cell(row.difference, k) for k in compared)]
        for row in comparison.rows
    ]


def terminal(comparison: Comparison) -> str:
    """Only the chief scores, which is as much as fits."""
    return f"{caption(comparison)}\n{aligned(_cells(comparison, short=True))}"


def markdown(comparisons: Sequence[Comparison]) -> str:
    def text(words: str) -> str:
        return re.sub(r"[\\`*<>|&$~#]|\](?=[(\[])|\b_|_\b", r"\\\g<0>", " ".join(words.split()))

    parts = []
    for comparison in comparisons:
        header, *rows = (f"| {' | '.join(map(text, row))} |" for row in _cells(comparison))
        parts += [text(caption(comparison)), "\n".join([header, "|---" * (header.count("|") - 1) + "|", *rows])]
    return "\n\n".join([*parts, NOTE]) + "\n"


def latex(comparisons: Sequence[Comparison]) -> str:
    def text(words: str) -> str:
        return " ".join(words.split()).translate(str.maketrans(_LATEX))

    lines = [r"% Needs \usepackage{booktabs,graphicx}"]
    for comparison in comparisons:
        cells = _cells(comparison)
        header, *rows = (" & ".join(map(text, row)) + r" \\" for row in cells)
        lines += [r"\begin{table*}", rf"\caption{{{text(f'{caption(comparison)} {NOTE}')}}}"]
        lines += [rf"\resizebox{{\textwidth}}{{!}}{{\begin{{tabular}}{{{'l' * len(cells[0])}}}"]
        lines += [r"\toprule", header, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}}", r"\end{table*}"]
    return "\n".join(lines) + "\n"


def spreadsheet(comparisons: Sequence[Comparison]) -> str:
    def text(words: str) -> str:
        return f"'{words}" if words.lstrip().startswith(tuple("=+-@")) else words  # else it would run as a formula

    def estimate(scores: dict, key: str) -> list[float | None]:
        return [scores[key], *scores["intervals"][key]] if scores.get(key) is not None else [None] * 3

    file = io.StringIO()
    table = csv.writer(file)
    table.writerow(COLUMNS)
    for one in comparisons:
        for row in one.rows:
            for key in _keys(one):
                where = text(one.title), text(row.label), one.questions, row.seeds, key
                spread = None if row.scores[key] is None else row.spread.get(key)
                difference = text(one.reference), *estimate(row.difference, key)
                table.writerow(
                    [
                        *where,
                        *estimate(row.scores, key),
                        spread,
                        *difference,
                        "this project's own",
                        text(" ".join(one.notes)),
                    ]
                )
    return file.getvalue()


def write_tables(folder: Path, name: str, comparisons: Sequence[Comparison]) -> None:
    for suffix, render in (("md", markdown), ("tex", latex), ("csv", spreadsheet)):
        path = folder / f"{name}.{suffix}"
        store.write_bytes(path, render(comparisons).encode()) if comparisons else path.unlink(missing_ok=True)
