"""What the three builders share: taking over an output file, writing it, and the closing report."""

import argparse
import statistics
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

from case.data import Dataset
from case.records import Argument, CaseError, Question, digest
from case.stages import Stage, load_stage, save_stage
from case.store import check_same_settings, locked
from case.synthesis.rules import Outcomes
from case.synthesis.teachers import Teacher


def data_fingerprint(dataset: Dataset, splits: Iterable[str]) -> str:
    """Covers the whole of each split, so that it is the same under any --limit."""
    with redirect_stdout(None):  # a split announces its size, which would read as if --limit were ignored
        rows = [q for split in splits if dataset.has(split) for q in dataset.split(split, whole=True)]
    return digest(
        [(q.split, q.id, q.fingerprint, q.fact, q.rationale, q.counterfactual, q.counterfactual_answer) for q in rows]
    )


def cache_folder(output_path: Path) -> Path:
    return output_path.parent / f"{output_path.name}.replies"


def beside(path: Path, name: str) -> Path:
    """A name for another stage's file: arc_cot.pkl has arc_biased.pkl beside it."""
    return path.with_name(f"{path.stem.removesuffix('cot').removesuffix('counterfactual')}{name}.pkl")


def standard_chains(path: Path | None, train: list[Question]) -> tuple[dict[Question, Argument], Outcomes]:
    """The chains in `path`, and the training questions to leave out for want of one."""
    if path is None:
        return {}, {}
    chains = load_stage(path, "chains").require(train)
    return chains, {question: "no standard chain" for question in train if question not in chains}


def median_words(chains: Iterable[Argument]) -> float:
    return statistics.median(len(chain.text.split()) for chain in chains)


def partition(outcomes: Outcomes) -> tuple[dict[Question, Argument], dict[Question, str]]:
    kept = {question: outcome for question, outcome in outcomes.items() if isinstance(outcome, Argument)}
    return kept, {question: outcome for question, outcome in outcomes.items() if isinstance(outcome, str)}


def tally(outcomes: Outcomes) -> str:
    kept, dropped = partition(outcomes)
    reasons = "".join(f"\n  {count:,}: {reason}" for reason, count in Counter(dropped.values()).most_common())
    splits = ", ".join(f"{count:,} {split}" for split, count in Counter(q.split for q in kept).items())
    return f"Kept {len(kept):,} of {len(outcomes):,} ({splits or 'none'}); dropped {len(dropped):,}.{reasons}"


class Output:
    """A stage file that this run may write. `earlier` is its present content, if that was made in the same way."""

    def __init__(self, args: argparse.Namespace, kind: str, dataset: Dataset, settings: Mapping[str, Any]) -> None:
        self.path: Path = args.output_path
        self.kind = kind
        splits = ("train", "test") if kind == "counterfactuals" else ("train",)
        settings = {**settings, "data": data_fingerprint(dataset, splits), "limit": args.limit}
        self.meta: dict[str, Any] = {"dataset": dataset.name, "settings": settings}
        self.earlier = self._load_earlier(settings) if self.path.exists() and not args.overwrite else None

    def _load_earlier(self, settings: dict[str, Any]) -> Stage:
        try:
            earlier = load_stage(self.path, self.kind)
        except CaseError as error:
            raise CaseError(f"{error}\nTo write over {self.path}, pass --overwrite.") from None
        stored = dict(earlier.meta.get("settings", {}))
        if stored.get("limit") and (settings["limit"] is None or settings["limit"] > stored["limit"]):
            stored["limit"] = settings["limit"]  # a larger limit only adds rows
        check_same_settings(self.path, stored, settings)
        return earlier

    def ask(self, teacher: Teacher, targets: Mapping[Question, int]) -> Outcomes:
        """A chain for each target. The file's own rows stand, even if the cache of replies is gone."""
        known = self.earlier.join(targets)[0] if self.earlier else {}
        if known:
            print(f"{self.path} already has {len(known):,} of these {len(targets):,} chains.")
        outcomes = {**known, **teacher.argue({q: target for q, target in targets.items() if q not in known})}
        versions = sorted(teacher.versions.union(self.earlier.meta["versions"] if self.earlier else ()))
        self.meta |= {"teacher": teacher.settings, "versions": versions}
        print(teacher.usage())
        if len(versions) > 1:
            print(f"Note: the replies come from more than one model or version: {versions}.")
        return {question: outcomes[question] for question in targets}

    def save(self, outcomes: Outcomes) -> dict[Question, Argument]:
        kept, dropped = partition(outcomes)
        if not kept:
            raise CaseError(
                f"{tally(outcomes)}\nNothing was written to {self.path}. Try another --teacher or --teacher_model; "
                "--teacher evidence needs facts, or rationale and counterfactual columns."
            )
        save_stage(self.path, self.kind, self.meta, kept, dropped)
        print(tally(outcomes))
        return kept


@contextmanager
def building(
    args: argparse.Namespace, kind: str, dataset: Dataset, settings: Mapping[str, Any], next_step: str
) -> Iterator[Output]:
    path = args.output_path
    if path.is_dir():
        raise CaseError(f"--output_path {path} is a folder. Name a file, such as {path / kind}.pkl.")
    sources = (args.dataset_path, getattr(args, "cleaned_reasoning_path", None))
    if path.resolve() in (Path(source).resolve() for source in sources if source):
        raise CaseError(f"--output_path {path} is also an input. Choose another path.")
    with locked(path.with_name(f".{path.name}.lock"), path):
        yield Output(args, kind, dataset, settings)
    print(f"Wrote {path}.\n{next_step}")
