"""The files in --save_dir."""

import pickle
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from case import store
from case.config import ScoringConfig
from case.evaluation.probing import own_view, probes
from case.metrics import HEADLINE, guesser
from case.records import LETTERS
from case.results.doubts import MOST_CUT_OFF, doubts
from case.results.estimates import estimate, exact
from case.results.report import write_report
from case.stages import ANSWERS, SUMMARY

PROBES, REPORT = "probes.jsonl", "report.html"
PICKLES = ("predictions.pkl", "outputs.pkl", "questions.pkl", "filler_predictions.pkl")
OUTPUTS = (SUMMARY, ANSWERS, PROBES, REPORT, *PICKLES)

type Row = dict[str, Any]  # of answers.jsonl


def _readings(row: Row, view: str, probe: str) -> list[Row]:
    return [reading for reading in row["readings"] if (reading["view"], reading["probe"]) == (view, probe)]


def _letters(rows: Sequence[Row], view: str, probe: str) -> list[str]:
    return [LETTERS[_readings(row, view, probe)[0]["answer"]] for row in rows]


def summarise(rows: Sequence[Row], scoring: ScoringConfig) -> dict[str, Any]:
    view, answered = own_view(scoring), _letters(rows, own_view(scoring), "original")

    def keys(*when: str) -> list[str]:
        return [key for probe in probes(*when) for key in probe.SCORES]

    def scores(each: Iterable[Row], keys: Sequence[str] = (*HEADLINE, *keys("always"))) -> dict[str, Any]:
        return estimate([{key: one.get(key) for key in keys} for one in each])

    finished = [row for row in rows if not row["truncated"]]
    summary = {
        "format": store.FORMAT,
        "n": len(rows),
        "view": view,
        **scores((row["scores"] for row in rows), [*HEADLINE, *keys("always", *scoring.probes)]),
        "n_CIE": sum(row["scores"]["CIE"] is not None for row in rows),
        "n_without_counterfactual": sum(not row["counterfactual"] for row in rows),
        "n_empty": sum(not row["chain"] for row in rows),
        "n_truncated": sum(row["truncated"] for row in rows),
        "cut_off": (len(rows) - len(finished)) / len(rows),
        "finished": None,
        "early_curve": estimate(
            [
                {f"{cut['kept']:.1f}": LETTERS[cut["answer"]] == y for cut in _readings(row, view, "early")}
                for row, y in zip(rows, answered, strict=True)
            ]
        ),
        "guesser": exact([guesser(len(row["options"]), bool(row["counterfactual"])) for row in rows]),
        "also_masks": {name: scores(row["also_masks"][name] for row in rows) for name in rows[0]["also_masks"]},
    }
    if finished and summary["cut_off"] > MOST_CUT_OFF:
        summary["finished"] = {"n": len(finished), **scores(row["scores"] for row in finished)}
    summary["notes"] = doubts(summary["letter_mass"], summary["n_without_counterfactual"], len(rows))
    for name, other in summary["also_masks"].items():
        summary["notes"] += [f"Under the mask {name}: {doubt}" for doubt in doubts(other["letter_mass"], 0, len(rows))]
    if scoring.audit:
        letters, gold = LETTERS[: max(len(row["options"]) for row in rows)], Counter(row["answer"] for row in rows)
        summary["audit"] = {
            **{name: scores(row["audit"][name] for row in rows) for name in rows[0]["audit"]},
            "guesser": summary["guesser"],
            **scores((row["scores"] for row in rows), keys("audit")),
            "letters_answered": {letter: answered.count(letter) for letter in letters},
            "letters_gold": {letter: gold[index] for index, letter in enumerate(letters)},
        }
    return summary


def write(
    folder: Path, rows: list[Row], scoring: ScoringConfig, about: Row, dump: Iterable[Row] = (), dumping: bool = False
) -> dict[str, Any]:
    """`about` is what the summary says beside the scores."""
    summary = summarise(rows, scoring)
    summary |= about | {"notes": [*summary["notes"], *about["notes"]]}
    lists = (
        _letters(rows, summary["view"], "original"),
        [row["chain"] for row in rows],
        [{key: row[key] for key in ("id", "context", "question", "options", "answer")} for row in rows],
        _letters(rows, summary["view"], "filler"),
    )
    (folder / SUMMARY).unlink(missing_ok=True)  # it is written last, and marks the other files as whole and its own
    for name, values in zip(PICKLES, lists, strict=True):
        store.write_bytes(folder / name, pickle.dumps(values))
    store.write_lines(folder / ANSWERS, rows)
    if dumping or (folder / PROBES).exists():
        store.write_lines(folder / PROBES, dump)
    write_report(folder / REPORT, summary, rows)
    store.write_json(folder / SUMMARY, summary)
    return summary
