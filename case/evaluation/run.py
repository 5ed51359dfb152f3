"""What CASE_test.py does, from its flags to the result files."""

import gc
from argparse import Namespace
from dataclasses import replace
from typing import Any

from case.data import load_dataset
from case.evaluation import results
from case.evaluation.answering import Subject
from case.evaluation.experiment import Design, Experiment
from case.evaluation.probes import Trial, View
from case.evaluation.terminal import describe
from case.model.adapter import Adapter
from case.model.encoding import Mask
from case.model.processes import World, joined
from case.provenance import provenance
from case.records import CaseError, digest
from case.stages import load_stage
from case.store import Journal
from case.synthesis.counterfactuals import for_evaluation
from case.synthesis.flags import public_flags

JOURNAL = "journal"


def run(args: Namespace) -> None:
    with joined() as world:
        _run(args, world)


def _run(args: Namespace, world: World) -> None:
    folder = args.save_dir
    dataset = load_dataset(args.dataset_path, args.dataset_config, args.limit)
    questions = dataset.split(args.split)
    fingerprints = {question.fingerprint for question in questions}
    rows = load_stage(args.counterfactual_path, "counterfactuals").rows if args.counterfactual_path else []
    stored = {row["fingerprint"]: (row["chain"], row["target"]) for row in rows if row["fingerprint"] in fingerprints}
    subject = Subject(args.model_path, args.adapter_path, args.thinking, args.max_new_tokens)
    answering = subject
    if args.answer_adapter_path:
        answering = Subject(args.model_path, args.answer_adapter_path, subject.encoder.thinking, args.max_new_tokens)
        if answering.encoder.thinking != subject.encoder.thinking:
            raise CaseError(f"The adapter {args.answer_adapter_path} was trained with --thinking. Pass that too.")
    adapters = [one.adapter for one in dict.fromkeys((subject, answering)) if one.adapter]
    trials = [Trial(subject.encoder, q, args.use_few_shot, seed=args.seed) for q in questions]
    trials, about = _scorable(trials, subject, adapters)
    model = subject.load(args.dtype, args.use_4bit, args.batch_size)
    if answering is not subject:
        adapters[-1].read(subject.checkpoint)  # so that a wrong one is refused before any chain is written

    also = tuple(map(View.named, sorted(set(args.also_masks))))
    design = Design(Mask(args.mask_scope, args.mask_ratio), args.mask_question_on_answer, args.audit, args.audit, also)
    flags = public_flags(args)
    shaping = ("use_4bit", "use_few_shot", "mask_question_on_answer", "mask_scope", "mask_ratio", "audit", "seed")
    settings = {
        "stage": "test",
        "model": subject.checkpoint.fingerprint,
        "adapter": subject.adapter and subject.adapter.fingerprint,
        "answer_adapter": args.answer_adapter_path and adapters[-1].fingerprint,
        "template": subject.encoder.fingerprint,
        "thinking": subject.encoder.thinking,
        "dtype": str(model.engine.dtype),
        "max_new_tokens": subject.max_new_tokens,
        **{name: flags[name] for name in shaping},
        "also_masks": [view.name for view in also],
        "questions": len(trials),
        "data": digest([(trial.question.id, trial.question.fingerprint) for trial in trials]),
        "prompts": digest([digest(trial.prompt.tokens) for trial in trials]),
        "counterfactuals": digest(stored),
        **{name: flags[name] for name in ("teacher", "teacher_model", "base_url") if len(stored) < len(fingerprints)},
    }
    with world.owning(folder, settings, (*results.FILES, JOURNAL), args.overwrite):
        asked = [trial.question for trial in trials]
        counterfactuals, why_missing = world.first(lambda: for_evaluation(args, dataset, asked, folder))
        trials = [replace(trial, counterfactual=counterfactuals.get(trial.question)) for trial in trials]
        trials = _without_long_counterfactuals(trials, subject, about["notes"])
        about["notes"] += [why_missing] if why_missing else []
        about["config"] = {
            **flags,
            **provenance(),
            "dataset": dataset.name,
            "device": str(model.engine.device),
            "settings": settings,
        }

        experiment = Experiment(design, Journal(folder / JOURNAL, world.rank))
        if answering is not subject:
            experiment.run(model, world.share(trials), probing=False)
            del model
            gc.collect()  # the device may have room for only one copy of the base model
            model = answering.load(args.dtype, args.use_4bit, args.batch_size)
        experiment.run(model, world.share(trials))

        def finish() -> None:
            everything = Experiment(design, Journal(folder / JOURNAL, world.rank))
            print("\n" + describe(results.write_results(folder, everything, trials, about, args.dump_probes)))

        world.first(finish)
    print(f"Wrote {folder / results.SUMMARY}. To read the chains, open {folder / results.REPORT}.")
    print(f"Next, to compare it with another run: python -m reproduce --tabulate OTHER_SAVE_DIR {folder}")


def _scorable(trials: list[Trial], subject: Subject, adapters: list[Adapter]) -> tuple[list[Trial], dict[str, Any]]:
    """Leave out the questions that the adapter was trained on, and those that the model cannot read whole."""
    trained_on = {key for adapter in adapters for key in adapter.trained_on}
    unseen = [trial for trial in trials if trial.question.content_key not in trained_on]
    kept = [trial for trial in unseen if subject.room(trial) >= subject.max_new_tokens]
    seen, too_long, notes = len(trials) - len(unseen), len(unseen) - len(kept), []
    if seen:
        notes.append(f"Left out {seen} questions that are in the adapter's training data.")
    if too_long:
        notes.append(
            f"Left out {too_long} questions that leave no room for --max_new_tokens {subject.max_new_tokens} in the "
            f"model's {subject.checkpoint.context} tokens."
        )
    if not kept:
        raise CaseError(" ".join(["No question is left to score.", *notes]))
    unknown = not all(adapter.record for adapter in adapters)
    if unknown:
        notes.append("CASE did not train this adapter, so it cannot tell whether these questions were in its data.")
    return kept, {"n_seen_in_training": None if unknown else seen, "n_too_long": too_long, "notes": notes}


def _without_long_counterfactuals(trials: list[Trial], subject: Subject, notes: list[str]) -> list[Trial]:
    long = [bool(t.counterfactual and len(t.encoder.text(t.counterfactual.text)) > subject.room(t)) for t in trials]
    if any(long):
        notes.append(f"Left out {sum(long)} counterfactuals that are too long for the model's context.")
    return [replace(trial, counterfactual=None) if drop else trial for trial, drop in zip(trials, long, strict=True)]
