"""The grids that reproduce.py knows, and how its flags narrow them."""

from argparse import Namespace
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from case.data import lookup
from case.grid.methods import METHODS, PAPER
from case.records import MASK_SCOPES, CaseError

SEED = 42  # of the data and the probes. Only training varies with --seeds


@dataclass(frozen=True)
class Study:
    """Models x datasets x methods. Models and datasets go from the name in the tables to the flag's value."""

    name: str
    models: Mapping[str, str]
    datasets: Mapping[str, str]
    methods: Sequence[str]
    transfer: Mapping[str, tuple[str, str]] = field(default_factory=dict)  # trained on: (tested on, its flag's value)
    seeds: Sequence[int] = (SEED,)
    repeated: Mapping[str, Sequence[int]] = field(default_factory=dict)  # the seeds of a training that has its own
    audited: Sequence[str] = ()
    chosen: Sequence[str] | None = None  # the methods to run, if not `methods`
    teacher: str = "api"
    teacher_model: str | None = None
    teacher_max_tokens: int | None = None
    train_limit: int | None = None
    test_limit: int | None = None
    transfer_limit: int | None = None  # if not `test_limit`
    # None leaves a flag out, for the script's default.
    epochs: int | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    loss_reduction: str | None = None
    few_shot_share: float | None = None
    held_out: int | None = None
    mask_scope: str = MASK_SCOPES[0]
    max_new_tokens: int | None = None
    use_4bit: bool = False
    tuned_few_shot: bool = True  # an untuned model always sees the examples


def _named(*sources: str) -> dict[str, str]:
    return {Path(source).name: source for source in sources}


_SMALLEST, _LARGEST = (f"HuggingFaceTB/SmolLM2-{size}-Instruct" for size in ("135M", "1.7B"))
_DEMO = Study(
    "demo",
    _named(_SMALLEST),
    _named("lookup"),
    ["plain_4x", "plain_4x_mask", "training_only", "CASE"],
    {"lookup": ("lookup_honest", "lookup_honest")},
    teacher="evidence",
    train_limit=240,
    test_limit=100,
)
_SMALL = replace(
    _DEMO,
    transfer={},
    epochs=1,
    batch_size=2,
    learning_rate=5e-4,
    loss_reduction="term",
    few_shot_share=0,
    held_out=0,
    mask_scope="question",
    max_new_tokens=128,
    tuned_few_shot=False,
)

PRESETS = {
    "paper": [
        Study(
            "paper",
            _named("meta-llama/Llama-3.1-8B-Instruct", "Qwen/Qwen3-8B", "deepseek-ai/DeepSeek-R1-Distill-Qwen-7B"),
            _named("arc_easy", "arc_challenge", "strategyqa", "logiqa"),
            list(PAPER),
            {"arc_challenge": ("openbookqa", "openbookqa"), "strategyqa": ("arc_easy", "arc_easy")},
            epochs=2,
            batch_size=8,
            learning_rate=2e-4,
            loss_reduction="token",
            few_shot_share=0.125,
            use_4bit=True,
        )
    ],
    "small": [
        replace(
            _SMALL,
            name="shortcut",
            models=_named(_LARGEST),
            datasets=_named("arc_easy"),
            methods=[
                "untuned",
                "mask_only",
                "mask_only_instruction",
                "plain_4x",
                "plain_4x_mask",
                "training_only",
                "CASE",
            ],
            transfer={"arc_easy": ("openbookqa", "openbookqa")},
            teacher="local",
            teacher_model=_LARGEST,
            teacher_max_tokens=128,
            train_limit=200,
            test_limit=200,
            transfer_limit=80,
        ),
        replace(
            _SMALL,
            name="rows",
            datasets=_named("openbookqa"),
            methods=[*PAPER, "robust"],
            repeated={"ABCD": (42, 43, 44), "robust": (42, 43, 44)},
            audited=["CASE", "robust"],
            train_limit=500,
            test_limit=300,
        ),
        replace(
            _SMALL,
            name="ratios",
            datasets=_named("strategyqa_pairs"),
            methods=[
                "untuned",
                "mask_only",
                "mask_only_whole",
                "plain",
                "plain_mask",
                "plain_mask_whole",
                "training_only",
                "CASE",
                "CASE_whole",
            ],
            train_limit=None,
            test_limit=None,
            max_new_tokens=256,
        ),
    ],
    "demo": [_DEMO],
}


def configured(args: Namespace) -> list[Study]:
    """The whole preset, with the settings and the places that the flags give."""
    changes = {name: value for name in ("epochs", "max_new_tokens", "teacher_model") if (value := getattr(args, name))}
    changes |= dict.fromkeys(("train_limit", "test_limit", "transfer_limit"), args.limit) if args.limit else {}
    changes |= {"teacher": args.teacher, "teacher_model": args.teacher_model} if args.teacher else {}
    changes |= {"teacher_max_tokens": None} if args.teacher or args.teacher_max_tokens else {}  # the runner passes it
    changes |= {"use_4bit": False} if args.no_4bit else {}
    changes |= {"audited": list(METHODS)} if args.audit else {}
    models, datasets = _given(args.models, "name"), _given(args.datasets, "stem")
    return [
        replace(
            study,
            **changes,
            models={name: models.get(name) or _downloaded(name) or hub for name, hub in study.models.items()},
            datasets={name: datasets.get(name) or source for name, source in study.datasets.items()},
            transfer={on: (to, datasets.get(to) or source) for on, (to, source) in study.transfer.items()},
        )
        for study in PRESETS[args.preset]
    ]


def narrowed(args: Namespace) -> list[Study]:
    """The part to run. A preset of one study also takes models, datasets and methods that it does not list."""
    studies = configured(args)
    models, datasets = _given(args.models, "name"), _given(args.datasets, "stem")
    targets = {to for study in studies for to, _ in study.transfer.values()}
    lone = len(studies) == 1
    if not lone:
        for flag, given, known in (
            ("--models", models, {name for study in studies for name in study.models}),
            ("--datasets", datasets, {name for study in studies for name in study.datasets} | targets),
        ):
            if unknown := given.keys() - known:
                raise CaseError(f"{flag} {min(unknown)} is not in this preset, which has {', '.join(sorted(known))}.")

    def chosen(known: Mapping[str, str], given: Mapping[str, str]) -> Mapping[str, str]:
        own = {name: source or name for name, source in given.items() if lone and name not in {*known, *targets}}
        return {name: source for name, source in known.items() if name in given or not given} | own

    return [
        replace(
            study,
            models=chosen(study.models, models),
            datasets=chosen(study.datasets, datasets),
            chosen=[m for m in (METHODS if lone else study.methods) if m in (args.methods or study.methods)],
            transfer={
                on: to for on, to in study.transfer.items() if to[0] in {*datasets, *lookup.NAMES} or not datasets
            },
            seeds=args.seeds or study.seeds,
            repeated={} if args.seeds else study.repeated,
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


def _downloaded(name: str) -> str | None:
    return f"models/{name}" if Path("models", name, "config.json").is_file() else None
