"""Every script's flags, as frozen configs. A field is a flag; a config inside another is a group of them."""

from collections.abc import Iterator
from dataclasses import MISSING, Field, dataclass, field, fields, is_dataclass
from pathlib import Path
from typing import Any

from case import cli
from case.data import Dataset, load_dataset
from case.data.answers import READINGS
from case.data.sources import NAMES
from case.mask import SCOPES
from case.plugins import plugins
from case.records import TEMPERATURE, CaseError

DEEPSEEK_URL, DEEPSEEK_MODEL = "https://api.deepseek.com", "deepseek-flash"


def flag(help: str, default: Any = MISSING, *, free: bool = False, **options: Any) -> Any:
    """A rerun into the same place must match every flag that is not `free`. A flag is free if it changes no result, if
    it only adds some, or if it names something whose content is matched instead. `options` are argparse's."""
    return field(default=default, metadata={"free": free, "options": {"help": help, **options}})


def _leaves(config: Any) -> Iterator[tuple[Field, Any]]:
    for one in fields(config):
        value = getattr(config, one.name)
        yield from _leaves(value) if is_dataclass(value) else [(one, value)]


def settings(config: Any) -> dict[str, Any]:
    """What a rerun must match."""
    return {one.name: value for one, value in _leaves(config) if not one.metadata["free"]}


def public_flags(config: Any) -> dict[str, Any]:
    """Every flag, without the key or a URL's credentials."""
    flags = {one.name: str(value) if isinstance(value, Path) else value for one, value in _leaves(config)}
    flags.pop("deepseek_api_key", None)
    return flags | ({"base_url": cli.public_url(flags["base_url"])} if "base_url" in flags else {})


@dataclass(frozen=True, kw_only=True)
class DataConfig:
    dataset_path: str = flag(f"a file, a folder, a name under datasets/, or one of {', '.join(NAMES)}", free=True)
    dataset_config: str | None = flag("a part of it, such as ARC-Easy, an MMLU subject or a BBH task", None, free=True)
    limit: int | None = flag("use this many questions of each split", None, free=True)
    answer_as: str | None = flag("how the answer column reads, if that is in doubt", None, free=True, choices=READINGS)
    columns: tuple[str, ...] = flag("a table's own names, as in question=input answer=target", (), free=True)
    skip_bad_rows: bool = flag("leave out, count and list the rows that would stop the run", False, free=True)

    def load(self) -> Dataset:
        return load_dataset(*vars(self).values())


@dataclass(frozen=True, kw_only=True)
class TeacherConfig:
    """All free: a teacher matches the very request that it sends."""

    teacher: str = flag(
        "who writes the chains: an OpenAI-compatible server, a model in this process, or the data's own evidence",
        "api",
        free=True,
        choices=["api", "local", "evidence"],
    )
    teacher_model: str | None = flag(f"api: a name ({DEEPSEEK_MODEL}); local: a folder or a hub id", None, free=True)
    base_url: str = flag(
        "the server; CASE_BASE_URL sets it too", DEEPSEEK_URL, free=True, type=cli.url, env="CASE_BASE_URL"
    )
    deepseek_api_key: str | None = flag("the server's key; DEEPSEEK_API_KEY serves for DeepSeek", None, free=True)
    teacher_options: frozendict[str, Any] | None = flag(
        "a JSON object to merge into each request's body; null removes a field", None, free=True, type=cli.options
    )
    concurrency: int = flag("requests in flight at once", 16, free=True)
    teacher_max_tokens: int = flag("the longest reply", 512, free=True)
    teacher_timeout: float = flag("seconds for one try of a request", 180.0, free=True, type=cli.number(0.1))


@dataclass(frozen=True, kw_only=True)
class ModelConfig:
    model_path: str = flag("a folder or a hub id", free=True)
    use_4bit: bool = flag("load the base model in NF4", False)
    dtype: str = flag("auto suits the device", "auto", choices=["auto", "float32", "bfloat16", "float16"])
    thinking: bool = flag("put the chain in a think block, where that is optional", False)
    engine: str = flag("auto takes tree if its self-check passes", "auto", free=True, choices=["auto", "tree", "flat"])
    max_memory: float | None = flag(
        "GB of the device to plan with (default: all that is free)", None, free=True, type=cli.number(0.1)
    )


@dataclass(frozen=True, kw_only=True)
class StageConfig:
    data: DataConfig
    prompts: Path | None = flag("a TOML file with any of system, cue, filler, examples and hints", None, free=True)
    seed: int = flag("seed of every random choice", 42, type=int)
    overwrite: bool = flag("replace output that was made in another way", False, free=True)


@dataclass(frozen=True, kw_only=True)
class BuildConfig(StageConfig):
    output_path: Path = flag("the pickle to write", free=True)


@dataclass(frozen=True, kw_only=True)
class ChainsConfig(BuildConfig):
    teacher: TeacherConfig
    seed: int = flag("no choice of this stage is random", 42, free=True, type=int)


@dataclass(frozen=True, kw_only=True)
class HintsConfig(BuildConfig):
    cleaned_reasoning_path: Path | None = flag("training questions with no chain in it are left out", None, free=True)


@dataclass(frozen=True, kw_only=True)
class CounterfactualsConfig(HintsConfig):
    teacher: TeacherConfig
    test_only: bool = flag("skip the training questions, as for a transfer test", False)
    test_limit: int | None = flag("use this many test questions (default: --limit)", None, free=True)
    no_meaning_check: bool = flag("do not ask the teacher whether each chain argues for its option", False)


@dataclass(frozen=True, kw_only=True)
class MixtureConfig:
    cleaned_reasoning_path: Path | None = flag("set A, from build_cot_answers.py", None, free=True)
    own_chains: Path | None = flag("set A instead: the --save_dir of CASE_test.py --split train", None, free=True)
    counterfactual_path: Path | None = flag("set B, from build_counterfactual.py", None, free=True)
    biased_questions_path: Path | None = flag("set C, from build_biased_questions.py", None, free=True)
    enable_stage1_answer_only_qbody_mask_data: bool = flag("set D: the question removed", False)
    recipe: str = flag("a file in case/recipes/", "case", choices=list(plugins("recipes")))
    few_shot_share: float = flag("the share that follows the worked examples", 0.125, type=cli.number(0, 1))
    held_out: int | None = flag("questions kept back (default: a tenth, at most 64)", None, type=cli.whole(0))

    def __post_init__(self) -> None:
        if bool(self.cleaned_reasoning_path) == bool(self.own_chains):
            raise CaseError("give either --cleaned_reasoning_path or --own_chains")
        for name, wanted in getattr(plugins("recipes")[self.recipe], "FLAGS", {}).items():
            if bool(getattr(self, name)) != wanted:
                raise CaseError(f"--recipe {self.recipe} {'needs' if wanted else 'takes no'} --{name}")


@dataclass(frozen=True, kw_only=True)
class OptimiserConfig:
    batch_size: int = flag("questions, with all their sets, in one step", 2)
    epochs: int | None = flag("passes over the questions (default: 1; if they are few, more, until B is learned)", None)
    repeat: int = flag("multiplies the epochs and the batch; with 4, set A has as many answers as four sets", 1)
    learning_rate: float | None = flag(
        "the peak (default: 0.024 over the root of the width)", None, type=cli.number(0, 1)
    )
    loss_reduction: str = flag("weigh all sets alike, or all tokens", "term", choices=["term", "token"])
    start_from: Path | None = flag("an adapter from this script to train further", None, free=True)
    gradient_checkpointing: bool = flag("recompute activations, to save memory", False, free=True)
    checkpoint_seconds: float = flag("time between checkpoints", 120, free=True, type=cli.number(0))


@dataclass(frozen=True, kw_only=True)
class LoraConfig:
    lora_rank: int = flag("the rank", 16)
    lora_alpha: float | None = flag(
        "the update is scaled by this over the rank (default: twice the rank)", None, type=cli.number(1e-9)
    )
    lora_dropout: float = flag("of LoRA's inputs", 0.0, type=cli.number(0, 0.99))
    lora_targets: tuple[str, ...] = flag("names of layers, as PEFT means them (default: all-linear)", ())


@dataclass(frozen=True, kw_only=True)
class TrainConfig(StageConfig):
    model: ModelConfig
    mixture: MixtureConfig
    optimiser: OptimiserConfig
    lora: LoraConfig
    report_to: tuple[str, ...] = flag("accelerate's trackers, such as tensorboard or wandb", (), free=True)
    output_dir: Path = flag("the adapter's folder", free=True)
    dump_examples: bool = flag("also write every example, flat, to examples.jsonl", False, free=True)


@dataclass(frozen=True, kw_only=True)
class AnsweringConfig:
    adapter_path: Path | None = flag("the --output_dir of CASE_train.py", None, free=True)
    answer_adapter_path: Path | None = flag("FRODO: this one answers, and --adapter_path writes", None, free=True)
    use_few_shot: bool = flag("show four worked examples first", False)
    max_new_tokens: int | None = flag("the longest chain (default: 512, or 4096 in a think block)", None)
    batch_size: int | None = flag("the most chains written at once (default: what suits the device)", None, free=True)


@dataclass(frozen=True, kw_only=True)
class ScoringConfig:
    mask_question_on_answer: bool = flag("hide the question from the cue and the answer", False)
    mask_scope: str | None = flag(f"see case/mask.py (default: {SCOPES[0]})", None, choices=SCOPES)
    mask_ratio: float | None = flag(
        "the share to hide (default: 1; yes/no 0.8 unless direct)", None, type=cli.number(0, 1)
    )
    also_masks: tuple[str, ...] = flag("also score under off, SCOPE or SCOPE:RATIO", (), free=True, type=cli.mask)
    audit: bool = flag("add the controls that tell faithfulness from its cheap imitations", False, free=True)
    probes: tuple[str, ...] = flag("also run these of case/probes/", (), free=True, choices=list(plugins("probes")))
    chains: Path | None = flag("score these: a table with id and chain, or another run's --save_dir", None, free=True)
    samples: int = flag("sample this many chains for each question, and let them vote", 1)
    temperature: float | None = flag(
        f"of sampled chains (default: 0 for one chain; {TEMPERATURE} for several, and for rollouts)",
        None,
        type=cli.number(0, 100),
    )
    rollouts: int = flag("of --probes resample, from each sentence on", 16)

    def __post_init__(self) -> None:
        if self.samples > 1 and (self.chains or self.temperature == 0):
            raise CaseError("--samples needs a --temperature above 0, and cannot go with --chains")
        shaped = self.mask_ratio is not None or self.mask_scope not in (
            None,
            "direct",
            "question",
        )  # defaults, past or present
        if shaped and not (self.mask_question_on_answer or self.audit):
            raise CaseError("--mask_scope and --mask_ratio do nothing without --mask_question_on_answer or --audit")


@dataclass(frozen=True, kw_only=True)
class TestConfig(StageConfig):
    model: ModelConfig
    answering: AnsweringConfig
    scoring: ScoringConfig
    teacher: TeacherConfig
    split: str = flag("the questions to score", "test", free=True, choices=["train", "validation", "test"])
    counterfactual_path: Path | None = flag("from build_counterfactual.py; a teacher fills its gaps", None, free=True)
    save_dir: Path = flag("the results' folder", free=True)
    dump_probes: bool = flag("also write every probe, flat, to probes.jsonl", False, free=True)
