"""What the three builders do: chains, counterfactuals and hints, each into a stage file."""

import statistics
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from case.cli import next_command, public_url
from case.config import DEEPSEEK_URL, BuildConfig, ChainsConfig, CounterfactualsConfig, HintsConfig, settings
from case.data import Dataset
from case.prompt_files import read_prompts
from case.prompts import authority_hint
from case.records import Argument, CaseError, Outcomes, Question, Target, digest
from case.stages import load_stage, save_stage, tally
from case.store import check_same_settings, locked
from case.teachers import meaning
from case.teachers.teachers import Targets, Teacher, choose_teacher

UNLIKE = 1.5  # the ratio of median lengths that earns a warning


def wrong_targets(question: Question, seed: int, pair: bool) -> tuple[Target, ...]:
    """A question that is scored gets two, so that one differs from any model's answer. Of two options, one is gold."""
    rng = question.rng(seed, "counterfactual")
    first = rng.choice(question.wrong_options)
    return (first, rng.choice([n for n in question.wrong_options if n != first] or [question.gold]))[: 1 + pair]


def build_chains(config: ChainsConfig) -> None:
    dataset, path = config.data.load(), config.output_path
    targets = {question: (question.answer or 0,) for question in dataset.split("train")}
    teacher = choose_teacher(config.teacher, dataset, read_prompts(config.prompts))
    with _output(config, "chains", dataset, teacher.settings) as output:
        print(f"Median length: {_median_words(output.save(output.ask(teacher, targets))):g} words.")
    url, flags = public_url(config.teacher.base_url), config.teacher
    same: dict[str, object] = {
        "teacher": flags.teacher,
        "teacher_model": flags.teacher_model,
        "base_url": url != DEEPSEEK_URL and url,
    }
    same["teacher_options"] = flags.teacher_options
    files = {"cleaned_reasoning_path": path, "output_path": _beside(path, "counterfactual")}
    _next(config, "build_counterfactual", **files, **same)


def build_counterfactuals(config: CounterfactualsConfig) -> None:
    dataset, path = config.data.load(), config.output_path
    train = dataset.split("train") if dataset.has("train") and not config.test_only else []
    test_limit = config.test_limit or config.data.limit
    test = dataset.split("test", test_limit) if dataset.has("test") or config.test_only else []
    chains, left_out = _standard_chains(config, train)
    targets = {q: wrong_targets(q, config.seed, q.split == "test") for q in (*train, *test) if q not in left_out}
    teacher = choose_teacher(config.teacher, dataset, read_prompts(config.prompts))
    check = not config.no_meaning_check
    made_by = {**teacher.settings, "test_limit": test_limit, "meaning_wording": meaning.WORDING if check else None}
    with _output(config, "counterfactuals", dataset, made_by) as output:
        length = _median_words(output.save(output.ask(teacher, targets, check) | left_out))
        standard = _median_words(chains.values()) if chains else length
        beside = f" for counterfactuals, {standard:g} for standard chains" if chains else ""
        print(f"Median length: {length:g} words{beside}.")
        if max(length, standard) > UNLIKE * min(length, standard):
            print("Warning: a model could tell the two kinds apart by their length. Let one teacher write both.")
    if train:
        files = {"cleaned_reasoning_path": config.cleaned_reasoning_path, "output_path": _beside(path, "biased")}
        _next(config, "build_biased_questions", **files)
    else:
        _next(
            config, "CASE_test", model_path="MODEL", counterfactual_path=path, limit=test_limit, save_dir="results/test"
        )


def build_hints(config: HintsConfig) -> None:
    def hint(question: Question) -> Argument:
        target = question.rng(config.seed, "hint target").choice(question.wrong_options)
        return Argument(authority_hint(question, target, config.seed, prompts.words(not question.options)).text, target)

    dataset, prompts = config.data.load(), read_prompts(config.prompts)
    train = dataset.split("train")
    _, left_out = _standard_chains(config, train)
    words = prompts.words(not train[0].options)["hints"]
    wording = {"hint": digest(*map(words.get, ("authority", "who", "believes")))}
    with _output(config, "biased", dataset, wording) as output:
        output.save({question: left_out.get(question) or hint(question) for question in train})
    _next(
        config,
        "CASE_train",
        model_path="MODEL",
        cleaned_reasoning_path=config.cleaned_reasoning_path or "CHAINS",
        counterfactual_path="COUNTERFACTUALS",
        biased_questions_path=config.output_path,
        enable_stage1_answer_only_qbody_mask_data=True,
        output_dir="results/case_lora",
    )


def _next(config: BuildConfig, script: str, **flags: object) -> None:
    flags = vars(config.data) | {"prompts": config.prompts} | flags
    print(f"Wrote {config.output_path}.\n{next_command(script, **flags)}")


def _beside(path: Path, name: str) -> Path:
    """A name for another stage's file: arc_cot.pkl has arc_biased.pkl beside it."""
    return path.with_name(f"{path.stem.removesuffix('cot').removesuffix('counterfactual')}{name}.pkl")


def _standard_chains(config: HintsConfig, train: list[Question]) -> tuple[dict[Question, Argument], Outcomes]:
    """The file's chains, and the training questions to leave out for want of one."""
    if not config.cleaned_reasoning_path:
        return {}, {}
    chains = load_stage(config.cleaned_reasoning_path, "chains").require(train)
    return chains, {question: "no standard chain" for question in train if question not in chains}


def _median_words(chains: Iterable[Argument]) -> float:
    return statistics.median(len(chain.text.split()) for chain in chains)


class _Output:
    """A stage file that this run may write. `earlier` is its present content, if that was made in the same way."""

    def __init__(self, config: BuildConfig, kind: str, dataset: Dataset, made_by: Mapping[str, Any]) -> None:
        self.path, self.kind, self.earlier = config.output_path, kind, None
        data = dataset.fingerprint(("train", "test") if kind == "counterfactuals" else ("train",))
        matched = {**made_by, **settings(config), "data": data, "limit": config.data.limit}
        self.meta: dict[str, Any] = {"dataset": dataset.name, "settings": matched}
        if self.path.exists() and not config.overwrite:
            try:
                self.earlier = load_stage(self.path, kind)
            except CaseError as error:
                raise CaseError(f"{error}\nTo write over {self.path}, pass --overwrite.") from None
            stored = {**self.earlier.meta.get("settings", {}), "format": self.earlier.format}
            stored.setdefault("test_limit", stored.get("limit"))
            for name in matched.keys() & {"limit", "test_limit"}:
                if stored.get(name) and (matched[name] is None or matched[name] > stored[name]):
                    stored[name] = matched[name]  # a larger limit only adds rows
            check_same_settings(self.path, stored, matched)

    def ask(self, teacher: Teacher, targets: Targets, check: bool = False) -> Outcomes:
        """A chain for each target. The file's own rows stand, even if the cache of replies is gone."""
        known = self.earlier.join(targets)[0] if self.earlier else {}
        if known:
            print(f"{self.path} already has {len(known):,} of these {len(targets):,} chains.")
        # A file of format 1 has one counterfactual for each question and no meaning check, and stays so.
        most = self.meta["most_targets"] = self.earlier.meta.get("most_targets", 1) if self.earlier else 2
        check = self.meta["meaning_check"] = self.earlier.meta.get("meaning_check", False) if self.earlier else check
        missing = {question: its[:most] for question, its in targets.items() if question not in known}
        outcomes = {**known, **teacher.argue(missing, self.path.with_name(f"{self.path.name}.replies"), check)}
        versions = sorted(teacher.versions.union(self.earlier.meta["versions"] if self.earlier else ()))
        self.meta |= {"teacher": teacher.settings, "versions": versions}
        if len(versions) > 1:
            print(f"Note: the replies come from more than one model or version: {versions}.")
        return {question: outcomes[question] for question in targets}

    def save(self, outcomes: Outcomes) -> list[Argument]:
        if not (kept := [outcome for outcome in outcomes.values() if isinstance(outcome, Argument)]):
            raise CaseError(
                f"{tally(outcomes)}\nNothing was written to {self.path}. Try another --teacher or --teacher_model; "
                "--teacher evidence needs facts, or rationale and counterfactual columns."
            )
        save_stage(self.path, self.kind, self.meta, outcomes)
        print(tally(outcomes))
        return kept


@contextmanager
def _output(config: BuildConfig, kind: str, dataset: Dataset, made_by: Mapping[str, Any]) -> Iterator[_Output]:
    path = config.output_path
    if path.is_dir():
        raise CaseError(f"--output_path {path} is a folder. Name a file, such as {path / kind}.pkl.")
    sources = (config.data.dataset_path, getattr(config, "cleaned_reasoning_path", None))
    if path.resolve() in (Path(source).resolve() for source in sources if source):
        raise CaseError(f"--output_path {path} is also an input. Choose another path.")
    with locked(path.with_name(f".{path.name}.lock"), path):
        yield _Output(config, kind, dataset, made_by)
