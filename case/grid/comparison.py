"""Finished evaluations side by side, on the questions that they all share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from case.records import CaseError, digest
from case.results.estimates import resample, with_intervals
from case.stages import load_answers

SCORES = ("accuracy", "FT", "EA", "CIE", "CDE", "strict", "hint_uptake")

Run = Mapping[str, Any]


def read_run(folder: Path) -> dict[str, Any]:
    """All that a table needs of an evaluation. It holds no question's text."""
    summary, rows = load_answers(folder)

    def questions(also: str | None) -> dict[str, list[float | None]]:
        return {
            digest(row["id"], row["fingerprint"]): [
                *map((row["also_masks"][also] if also else row["scores"]).get, SCORES),
                float(not row["chain"]),
            ]
            for row in rows
        }

    return {
        **{key: summary["config"][key] for key in ("versions", "git_commit", "device")},
        "guesser": {key: summary["guesser"][key] for key in ("faithfulness", "strict")},
        "columns": [*SCORES, "empty"],
        "questions": questions(None),
        "also_masks": {name: questions(name) for name in summary["also_masks"]},
    }


@dataclass(frozen=True)
class Row:
    label: str
    seeds: int
    scores: dict[str, Any]  # means over the seeds, with `intervals` over questions
    spread: dict[str, float]  # the standard deviation over seeds; empty for one seed
    difference: dict[str, Any]  # this row less the reference, with paired `intervals`; empty for the reference


@dataclass(frozen=True)
class Comparison:
    title: str
    questions: int
    reference: str
    rows: list[Row]
    guesser: dict[str, float | None]


def compare(title: str, runs: Mapping[str, Sequence[Run]], reference: str) -> Comparison:
    """`runs` has each row's evaluations, one for each seed."""
    every = [run for seeds in runs.values() for run in seeds]
    shared = [key for key in every[0]["questions"] if all(key in run["questions"] for run in every)]
    if not shared:
        raise CaseError(f"{', '.join(runs)} have no question in common.")

    def samples(run: Run) -> dict[str, np.ndarray]:
        return resample([dict(zip(run["columns"], run["questions"][key], strict=True)) for key in shared])

    by_seed = {label: list(map(samples, seeds)) for label, seeds in runs.items()}
    means = {label: {k: np.mean([s[k] for s in seeds], 0) for k in seeds[0]} for label, seeds in by_seed.items()}
    rows = []
    for label, seeds in by_seed.items():
        spread = {k: float(np.std([s[k][0] for s in seeds], ddof=1)) for k in seeds[0] if len(seeds) > 1}
        difference = with_intervals({k: values - means[reference][k] for k, values in means[label].items()})
        rows.append(
            Row(label, len(seeds), with_intervals(means[label]), spread, difference if label != reference else {})
        )
    return Comparison(title, len(shared), reference, rows, runs[reference][0]["guesser"])
