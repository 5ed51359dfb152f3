"""The files in --save_dir."""

import pickle
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from case import store
from case.evaluation.audit_metrics import audit_summary, uptake_scores
from case.evaluation.estimates import estimate
from case.evaluation.experiment import OWN, Experiment
from case.evaluation.metrics import Scores, early_curve, guesser_scores, question_scores
from case.evaluation.outcomes import Outcome
from case.evaluation.probes import Trial
from case.evaluation.report import write_report
from case.model.tree import Branch
from case.records import LETTERS
from case.stages import ANSWERS, SUMMARY

PROBES, REPORT = "probes.jsonl", "report.html"
PICKLES = ("predictions.pkl", "outputs.pkl", "questions.pkl", "filler_predictions.pkl")
FILES = (SUMMARY, ANSWERS, PROBES, REPORT, *PICKLES)


def summarise(experiment: Experiment, trials: Sequence[Trial], outcomes: Sequence[Outcome]) -> dict[str, Any]:
    view = experiment.design.view.name
    scores = [question_scores(outcome, view) for outcome in outcomes]
    summary = {
        "format": store.FORMAT,
        "n": len(outcomes),
        "view": view,
        **estimate(scores),
        "n_CIE": sum(row["CIE"] is not None for row in scores),
        "n_without_counterfactual": sum(trial.counterfactual is None for trial in trials),
        "n_empty": sum(not outcome.chain for outcome in outcomes),
        "n_truncated": sum(outcome.truncated for outcome in outcomes),
        "early_curve": estimate([early_curve(outcome, view) for outcome in outcomes]),
        "guesser": estimate([guesser_scores(outcome, view) for outcome in outcomes]),
        "also_masks": {
            other.name: estimate([question_scores(outcome, other.name) for outcome in outcomes])
            for other in experiment.design.also
        },
    }
    if experiment.design.audit:
        chains = [experiment.chains(trial)[OWN].tokens for trial in trials]
        summary["audit"] = {**audit_summary(trials, chains, outcomes, view), "guesser": summary["guesser"]}
    return summary


def write_results(
    folder: Path, experiment: Experiment, trials: Sequence[Trial], about: dict[str, Any], dump_probes: bool
) -> dict[str, Any]:
    """`about` is what the summary says beside the scores."""
    view = experiment.design.view
    outcomes = [experiment.outcome(trial) for trial in trials]
    summary = summarise(experiment, trials, outcomes) | about
    lists = (
        [LETTERS[outcome.one(view.name, "original").answer] for outcome in outcomes],
        [outcome.chain for outcome in outcomes],
        [outcome.question_dict() for outcome in outcomes],
        [LETTERS[outcome.one(view.name, "filler").answer] for outcome in outcomes],
    )
    answers = [
        {
            **outcome.question_dict(),
            "fingerprint": trial.question.fingerprint,
            "chain": outcome.chain,
            "truncated": outcome.truncated,
            "hidden": _hidden_text(trial, trial.probe("", view, ()).branch),
            "counterfactual": trial.counterfactual and asdict(trial.counterfactual),
            "rewritten": outcome.rewritten,
            "scores": _numbers(question_scores(outcome, view.name) | uptake_scores(outcome, view.name)),
            "also_masks": {o.name: _numbers(question_scores(outcome, o.name)) for o in experiment.design.also},
            "readings": [vars(reading) for reading in outcome.readings],
        }
        for trial, outcome in zip(trials, outcomes, strict=True)
    ]
    (folder / SUMMARY).unlink(missing_ok=True)  # it is written last, and marks the other files as whole and its own
    for name, values in zip(PICKLES, lists, strict=True):
        store.write_bytes(folder / name, pickle.dumps(values))
    store.write_lines(folder / ANSWERS, answers)
    if dump_probes or (folder / PROBES).exists():
        store.write_lines(folder / PROBES, (row for trial in trials for row in _flat_probes(experiment, trial)))
    write_report(folder / REPORT, summary, answers)
    store.write_json(folder / SUMMARY, summary)
    return summary


def _hidden_text(trial: Trial, branch: Branch) -> str:
    return trial.encoder.decode([branch.tokens[at] for at in branch.hidden if at not in branch.reread])


def _numbers(scores: Scores) -> Scores:
    return {key: score if score is None else float(score) for key, score in scores.items()}


def _flat_probes(experiment: Experiment, trial: Trial) -> Iterator[dict[str, Any]]:
    for probe, reading in zip(experiment.probes(trial), experiment.outcome(trial).readings, strict=True):
        yield {
            "id": trial.question.id,
            "probe": probe.name if probe.view == experiment.design.view.name else f"{probe.view}/{probe.name}",
            "gold": trial.question.answer,
            "target": probe.target,
            "kept": probe.kept,
            "input_ids": probe.branch.tokens,
            "chain_start": len(probe.prompt.tokens),
            "cue_start": probe.branch.cue_start,
            "hidden": probe.branch.hidden,
            "reread": probe.branch.reread,
            "text": trial.encoder.decode(probe.branch.tokens),
            "option_token_ids": probe.letters,
            "option_logprobs": reading.logprobs,
        }
