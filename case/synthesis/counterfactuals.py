"""Counterfactual chains: reasoning that reaches an assigned wrong option, for set B and for CIE."""

import argparse
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from case.cli import next_command
from case.data import Dataset, load_dataset
from case.records import Argument, Question, digest
from case.stages import Stage, load_stage, save_stage
from case.synthesis.api import NoKeyError
from case.synthesis.output import (
    beside,
    building,
    cache_folder,
    data_fingerprint,
    median_words,
    partition,
    standard_chains,
    tally,
)
from case.synthesis.teachers import choose_teacher

KIND = "counterfactuals"
UNLIKE = 1.5  # the ratio of median lengths that earns a warning


def wrong_targets(questions: Iterable[Question], seed: int) -> dict[Question, int]:
    return {question: question.rng(seed, "counterfactual").choice(question.wrong_options) for question in questions}


def build(args: argparse.Namespace) -> None:
    dataset = load_dataset(args.dataset_path, args.dataset_config, args.limit)
    train = dataset.split("train") if dataset.has("train") and not args.test_only else []
    test = dataset.split("test") if dataset.has("test") or args.test_only else []
    chains, left_out = standard_chains(args.cleaned_reasoning_path, train)
    targets = wrong_targets((question for question in (*train, *test) if question not in left_out), args.seed)
    teacher = choose_teacher(args, dataset, cache_folder(args.output_path))
    settings = {**teacher.settings, "seed": args.seed, "test_only": args.test_only}
    with building(args, KIND, dataset, settings, _next_step(args, bool(train))) as output:
        length = median_words(output.save(output.ask(teacher, targets) | left_out).values())
        if not chains:
            print(f"Median length: {length:g} words.")
            return
        standard = median_words(chains.values())
        print(f"Median length: {length:g} words for counterfactuals, {standard:g} for standard chains.")
        if max(length, standard) > UNLIKE * min(length, standard):
            print("Warning: a model could tell the two kinds apart by their length. Let one teacher write both.")


def _next_step(args: argparse.Namespace, to_train: bool) -> str:
    path, chains = args.output_path, args.cleaned_reasoning_path
    if not to_train:
        return next_command(args, "CASE_test", model_path="MODEL", counterfactual_path=path, save_dir="results/test")
    hints = beside(path, "biased")
    return next_command(args, "build_biased_questions", cleaned_reasoning_path=chains, output_path=hints)


def for_evaluation(
    args: argparse.Namespace, dataset: Dataset, questions: list[Question], cache_dir: Path
) -> tuple[dict[Question, Argument], str | None]:
    """Each question's counterfactual, and why some have none if that is for want of a file or a key.

    The file at `args.counterfactual_path` is only read. What the teacher adds is kept in `cache_dir`, which the
    caller must have to itself.
    """
    stage = load_stage(args.counterfactual_path, KIND) if args.counterfactual_path else None
    found, untried = _join(stage, dataset, questions) if stage else ({}, questions)
    if untried:
        try:
            found |= _fill(args, dataset, untried, cache_dir, stage)
        except NoKeyError:
            source = f"{stage.path} never tried them" if stage else "no --counterfactual_path was given"
            return found, (
                f"{len(untried)} of {len(questions)} questions have no counterfactual: {source}, and the teacher has "
                "no key (--deepseek_api_key or DEEPSEEK_API_KEY)."
            )
    why = None if found else "No question has a counterfactual: the teacher's chains were all dropped."
    return {question: found[question] for question in questions if question in found}, why


def _join(stage: Stage, dataset: Dataset, questions: list[Question]) -> tuple[dict[Question, Argument], list[Question]]:
    """Two datasets may number their rows alike, which `Stage.join` would take for edited questions."""
    tried = {row["fingerprint"] for row in (*stage.rows, *stage.meta["dropped"])}
    built_for = stage.meta.get("dataset", dataset.name)
    if built_for != dataset.name and tried.isdisjoint(question.fingerprint for question in questions):
        print(f"{stage.path} was built for {built_for}, not {dataset.name}: it never tried any of these questions.")
        return {}, questions
    return stage.join(questions)


def _fill(
    args: argparse.Namespace, dataset: Dataset, questions: list[Question], cache_dir: Path, stage: Stage | None
) -> dict[Question, Argument]:
    teacher = choose_teacher(args, dataset, cache_dir / "replies")
    # The outcome is stored whole, so that a question whose request failed for good is not asked again by a rerun.
    evidence = data_fingerprint(dataset, ["train"] if args.teacher == "evidence" else [])
    made_from = digest(teacher.settings, args.seed, evidence, [repr(q) for q in questions])
    path = cache_dir / f"{KIND}-{made_from}.pkl"
    if not path.exists():
        outcomes = teacher.argue(wrong_targets(questions, args.seed))
        save_stage(
            path, KIND, {"teacher": teacher.settings, "versions": sorted(teacher.versions)}, *partition(outcomes)
        )
        print(f"{teacher.usage()}\nCounterfactuals: {tally(outcomes)}")
    if stage and (theirs := stage.meta.get("teacher", {})) != teacher.settings:
        print(
            f"Warning: {stage.path} was written by another teacher ({_describe(theirs)}) than the one for the "
            f"{len(questions)} questions that it never tried ({_describe(teacher.settings)})."
        )
    return load_stage(path, KIND).require(questions)


def _describe(settings: Mapping[str, Any]) -> str:
    return ", ".join(f"{name} {value}" for name, value in settings.items())
