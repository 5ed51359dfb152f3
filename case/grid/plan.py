"""From studies to commands. Steps that are alike compare equal, so what rows share is built once."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path

from case.cli import flag_words
from case.grid.methods import MAIN, METHODS, Training, sharing_chains
from case.grid.presets import SEED, Study
from case.mask import OFF
from case.plugins import plugins

Flags = tuple[str, ...]


@dataclass(frozen=True)
class Step:
    """One run of one script."""

    name: str
    script: str
    flags: Flags
    output: Path
    needs: tuple[Step, ...] = ()

    def value(self, flag: str) -> str | None:
        return self.flags[self.flags.index(flag) + 1] if flag in self.flags else None


@dataclass(frozen=True)
class Cell:
    """One seed of one row of a table."""

    model: str
    trained_on: str
    tested_on: str
    method: str
    step: Step
    also: str | None  # which of the step's --also_masks the row is, if any


def cells(studies: Sequence[Study], name: str) -> list[Cell]:
    planned = []
    for study in studies:
        for dataset, model, method in product(study.datasets, study.models, study.chosen):
            source, row = _Source(study, name, dataset), METHODS[method]
            targets = [(source, sharing_chains(method, study.methods))]
            if dataset in study.transfer and row.table == MAIN:
                limit = study.limits.get("transfer")
                abroad = replace(study, limits={"train": limit, "test": limit}) if limit else study
                targets.append((_Source(abroad, name, study.transfer[dataset]), [method]))
            seeds = study.repeated.get(row.training.name, study.seeds) if row.training else [SEED]
            for (target, rows), seed in product(targets, dict.fromkeys(seeds)):
                step = _Runs(source, model, seed).test(rows, target)
                also = None if method == rows[0] else _mask(study, method)
                planned.append(Cell(model, dataset, target.name, method, step, also))
    return planned


def _mask(study: Study, method: str) -> str:
    return METHODS[method].mask.format(scope=study.mask_scope)


def in_order(steps: Iterable[Step]) -> list[Step]:
    """These steps and all that they need, each once, and each after its needs."""
    return list(dict.fromkeys(one for step in steps for one in (*in_order(step.needs), step)))


def _step(name: str, script: str, output: tuple[str, Path], *parts: Flags, **flags: object) -> Step:
    """A flag whose value is a step gets its output, and needs it."""
    words = flag_words(**{flag: value.output if isinstance(value, Step) else value for flag, value in flags.items()})
    needs = tuple(value for value in flags.values() if isinstance(value, Step))
    return Step(name, script, (*words, *sum(parts, ()), output[0], str(output[1])), output[1], needs)


@dataclass(frozen=True)
class _Source:
    """A dataset, and its stage files."""

    study: Study
    grid: str
    name: str

    @property
    def path(self) -> str:
        return self.study.paths.get(self.name, self.name)

    def _build(self, file: str, script: str, **flags: object) -> Step:
        name = f"{self.study.name}/{self.name}/{file}"
        output = ("--output_path", Path("generated_data", self.grid, f"{name}.pkl"))
        return _step(name, script, output, dataset_path=self.path, limit=self.study.limits.get("train"), **flags)

    @property
    def chains(self) -> Step:
        return self._build("cot", "build_cot_answers", **self.study.teacher)

    @property
    def counterfactuals(self) -> Step:
        if self.name not in self.study.datasets:
            return self._build("test_counterfactual", "build_counterfactual", test_only=True, **self.study.teacher)
        train, test = (self.study.limits.get(split, 0) for split in ("train", "test"))
        flags = {"test_limit": test > train and test, "cleaned_reasoning_path": self.chains, **self.study.teacher}
        return self._build("counterfactual", "build_counterfactual", **flags)

    @property
    def hints(self) -> Step:
        return self._build("biased", "build_biased_questions", cleaned_reasoning_path=self.chains)


@dataclass(frozen=True)
class _Runs:
    """What is done with one model on one training set, under one seed."""

    source: _Source
    model: str
    seed: int

    def _run(self, script: str, output_flag: str, folder: str, *parts: Flags, **flags: object) -> Step:
        study = self.source.study
        name = f"{study.name}/{self.model}/{self.source.name}/{folder}"
        output = (output_flag, Path("results", self.source.grid, name))
        return _step(
            name,
            script,
            output,
            *parts,
            model_path=study.paths.get(self.model, self.model),
            use_4bit=study.use_4bit,
            **flags,
        )

    def _evaluate(self, folder: str, on: _Source, *parts: Flags, **flags: object) -> Step:
        return self._run(
            "CASE_test",
            "--save_dir",
            folder,
            *parts,
            dataset_path=on.path,
            counterfactual_path=on.counterfactuals,
            max_new_tokens=on.study.max_new_tokens,
            **flags,
        )

    def test(self, rows: Sequence[str], on: _Source) -> Step:
        name, *others = rows
        method, transfer = METHODS[name], "" if on is self.source else f"to_{on.name}/"
        scope, _, ratio = _mask(on.study, name).partition(":")
        return self._evaluate(
            f"{transfer}{name}.{self.seed}" if method.training else f"{transfer}{name}",
            on,
            ("--also_masks", *(_mask(on.study, other) for other in others)) if others else (),
            mask_question_on_answer=scope != OFF,
            mask_scope=scope != OFF and scope,
            mask_ratio=ratio or None,
            audit=name in on.study.audited,
            limit=on.study.limits.get("test"),
            use_few_shot=on.study.train.get("few_shot_share") != 0 or not method.training,
            adapter_path=method.training and self.train(method.training),
            answer_adapter_path=method.answerer and self.train(method.answerer),
        )

    def train(self, training: Training) -> Step:
        source, study = self.source, self.source.study
        flags = dict(study.train)
        if "epochs" in flags:
            flags["epochs"] *= training.epochs
        elif training.epochs > 1:
            flags["repeat"] = training.epochs
        if rate := flags.get("learning_rate", training.rate != 1 and 1e-3):  # the default for the demo's model
            flags["learning_rate"] = f"{rate * training.rate:g}"
        reduction = flags.pop("loss_reduction", None)
        own = self._evaluate("own_chains", source, split="train", limit=study.limits.get("train"), use_few_shot=True)
        return self._run(
            "CASE_train",
            "--output_dir",
            f"adapters/{training.name}.{self.seed}",
            dataset_path=source.path,
            limit=study.limits.get("train"),
            cleaned_reasoning_path=not training.own_chains and source.chains,
            own_chains=training.own_chains and own,
            counterfactual_path="B" in training.sets and source.counterfactuals,
            biased_questions_path="C" in training.sets and source.hints,
            enable_stage1_answer_only_qbody_mask_data="D" in training.sets,
            recipe=training.recipe != "case" and training.recipe,
            loss_reduction=not hasattr(plugins("recipes")[training.recipe], "loss") and reduction,
            start_from=training.start and self.train(training.start),
            gradient_checkpointing=study.use_4bit,
            **flags,
            seed=self.seed,
        )
