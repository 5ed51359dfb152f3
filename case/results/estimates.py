"""Means over questions, with 95% bootstrap intervals."""

from collections.abc import Sequence
from typing import Any

lazy import numpy as np

from case.metrics import Scores, faithfulness

RESAMPLES = 2000


def resample(rows: Sequence[Scores]) -> dict[str, np.ndarray]:
    """Each metric on the questions as they are, and then on each resample of them; NaN where it applies to none.

    Lists of one length are resampled alike, so differences between their results are paired by question.
    """
    keys = list(rows[0])
    table = np.array([[row[key] for key in keys] for row in rows], dtype=float)
    values, applies = np.nan_to_num(table), (~np.isnan(table)).astype(float)
    rng, n = np.random.default_rng(0), len(rows)
    counts = (
        np.bincount(rng.integers(n, size=n), minlength=n) if draw else np.ones(n) for draw in range(RESAMPLES + 1)
    )
    with np.errstate(invalid="ignore"):
        means = dict(zip(keys, np.array([count @ values / (count @ applies) for count in counts]).T, strict=True))
    return {**means, "faithfulness": faithfulness(means)} if {"FT", "EA", "CIE", "CDE"} <= means.keys() else means


def with_intervals(samples: dict[str, np.ndarray]) -> dict[str, Any]:
    """{metric: value, ..., "intervals": {metric: [low, high]}}, with None for a metric that applies to no question."""
    known = {key: values for key, values in samples.items() if not np.isnan(values[0])}
    return {
        **{key: float(known[key][0]) if key in known else None for key in samples},
        "intervals": {
            key: np.nanquantile(known[key][1:], [0.025, 0.975]).tolist() if key in known else None for key in samples
        },
    }


def estimate(rows: Sequence[Scores]) -> dict[str, Any]:
    return with_intervals(resample(rows))
