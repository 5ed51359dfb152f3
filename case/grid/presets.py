"""The grids that reproduce.py knows, and how its flags narrow them."""

import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from operator import or_
from pathlib import Path
from typing import Any

from case.data import lookup
from case.grid.methods import METHODS, PAPER
from case.mask import SCOPES
from case.records import CaseError
lazy from case.grid.config import GridConfig

SEED = 42  # of the data and the probes. Only training varies with --seeds
PRESETS = tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))


@dataclass(frozen=True)
class Study:
    """Models x datasets x methods."""

    name: str
    models: Sequence[str]
    datasets: Sequence[str]
    teacher: Mapping[str, Any]  # the builders' flags
    train: Mapping[str, Any] = (
        frozendict()
    )  # CASE_train.py's. With a few_shot_share of 0, only untuned rows see examples
    limits: Mapping[str, int] = frozendict()  # of train, test and, if it differs, transfer
    methods: Sequence[str] = tuple(PAPER)
    chosen: Sequence[str] = ()  # the methods to run
    transfer: Mapping[str, str] = frozendict()  # trained on: tested on
    paths: Mapping[str, str] = frozendict()  # the flag's value for a model's or a dataset's name, where they differ
    seeds: Sequence[int] = (SEED,)
    repeated: Mapping[str, Sequence[int]] = frozendict()  # the seeds of a training that has its own
    audited: Sequence[str] = ()
    mask_scope: str = SCOPES[0]
    max_new_tokens: int | None = None
    use_4bit: bool = False


def configured(config: GridConfig) -> list[Study]:
    """The whole preset, with the settings and the places that the flags give."""
    studies, teacher = (
        [],
        {name: value for name in ("teacher", "teacher_model") if (value := getattr(config.teacher, name))},
    )
    given = _given(config.models, "name") | _given(config.datasets, "stem")
    for study in (Study(**table) for table in accumulate(PRESETS[config.preset or ""], or_)):
        hub = {Path(model).name: model for model in study.models}
        local = {name: f"models/{name}" for name in hub if Path("models", name, "config.json").is_file()}
        own_limit = {"teacher_max_tokens": None} if config.teacher.teacher_max_tokens else {}  # the runner passes it
        changed = replace(
            study,
            models=list(hub),
            paths=hub | local | {name: path for name, path in given.items() if path},
            teacher=teacher if config.teacher.teacher else {**study.teacher, **teacher, **own_limit},
            train={**study.train, "epochs": config.epochs} if config.epochs else study.train,
            limits=dict.fromkeys(("train", "test"), config.limit) if config.limit else study.limits,
            chosen=study.methods,
            audited=list(METHODS) if config.audit else study.audited,
            max_new_tokens=config.max_new_tokens or study.max_new_tokens,
            use_4bit=study.use_4bit and not config.no_4bit,
        )
        studies.append(changed)
    return studies


def narrowed(config: GridConfig) -> list[Study]:
    """The part to run. A preset of one study also takes models, datasets and methods that it does not list."""
    studies, models, datasets = configured(config), _given(config.models, "name"), _given(config.datasets, "stem")
    targets, lone = {to for study in studies for to in study.transfer.values()}, len(studies) == 1
    for flag, given, known in (
        ("--models", models, {name for study in studies for name in study.models}),
        ("--datasets", datasets, {name for study in studies for name in study.datasets} | targets),
    ):
        if not lone and (unknown := given.keys() - known):
            raise CaseError(f"{flag} {min(unknown)} is not in this preset, which has {', '.join(sorted(known))}.")

    def chosen(known: Sequence[str], given: Mapping[str, str]) -> list[str]:
        own = [name for name in given if lone and name not in {*known, *targets}]
        return [name for name in known if name in given or not given] + own

    return [
        replace(
            study,
            models=chosen(study.models, models),
            datasets=chosen(study.datasets, datasets),
            chosen=[m for m in (METHODS if lone else study.methods) if m in (config.methods or study.methods)],
            transfer={on: to for on, to in study.transfer.items() if to in {*datasets, *lookup.NAMES} or not datasets},
            seeds=config.seeds or study.seeds,
            repeated={} if config.seeds else study.repeated,
        )
        for study in studies
    ]


def _given(values: Sequence[str], part: str) -> dict[str, str]:
    """NAME, PATH or NAME=PATH, as {name: path}. A bare name has no path."""
    given: dict[str, str] = {}
    for value in values:
        name, equals, source = value.partition("=")
        if not equals or "/" in name:
            name = getattr(Path(value), part)
            source = "" if name == value else value
        if name in given or not name.strip("."):
            raise CaseError(f"{value!r} needs a name of its own. Give it as NAME=PATH.")
        given[name] = source
    return given
