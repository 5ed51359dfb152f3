"""What CASE_test.py does, from its config to the result files."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import batched
from typing import Any

from case import store
from case.config import ScoringConfig, TestConfig, public_flags, settings
from case.evaluation.counterfactuals import Counterfactuals
from case.evaluation.driver import Driver
from case.evaluation.probing import Probed, flat_probes, own_view, probe
from case.evaluation.requests import Asker
from case.mask import OFF, SCOPES
from case.provenance import provenance
from case.records import Argument, CaseError, digest
from case.results import files
from case.results.terminal import describe
lazy from case.evaluation.answering import Answerer
lazy from case.model.adapter import Adapter
lazy from case.model.processes import joined
lazy from case.progress import Progress

READINGS = "readings"
CHUNK = {"cpu": 128, "mps": 128, "cuda": 1024}  # the questions that are run and stored together


def run(config: TestConfig) -> None:
    folder, old = config.save_dir, store.format_1_settings(config.save_dir, config.overwrite)
    scope = config.scoring.mask_scope or old.get("mask_scope", SCOPES[0])
    config = replace(config, scoring=replace(config.scoring, mask_scope=scope))
    dataset = config.data.load()
    questions = dataset.split(config.split)
    counterfactuals = Counterfactuals(config.counterfactual_path, config.teacher, config.seed, dataset, questions)
    with joined() as world:
        writer, reader = _answerers(config, split_cue=bool(old))
        adapters = [one.adapter for one in dict.fromkeys((writer, reader)) if one.adapter]
        askers = [Asker(reader.encoder, q, config.answering.use_few_shot, seed=config.seed) for q in questions]
        askers, about = _scorable(askers, writer, adapters)
        device, dtype = writer.engine.device, writer.engine.dtype
        maskable = _maskable(writer, askers[0], config.scoring, about["notes"])
        reader.model = writer.model  # now that the engine is chosen
        about["notes"] += [note for adapter in adapters for note in adapter.check_base(writer.checkpoint)]
        matched = settings(config) | {
            "model": writer.checkpoint.identity(old),
            "adapter": writer.adapter and writer.adapter.identity(old),
            "answer_adapter": None if reader is writer else adapters[-1].identity(old),
            "thinking": writer.encoder.thinking,
            "dtype": str(dtype),
            "use_4bit": config.model.use_4bit if old else writer.model.use_4bit,
            "max_new_tokens": writer.max_new_tokens,
            "questions": len(askers),
            "data": digest([(ask.question.id, ask.question.fingerprint) for ask in askers]),
            **counterfactuals.settings,
        }
        recipe = ", ".join(one.record["settings"]["recipe"] for one in adapters if one.record) or None
        ran: dict[str, Any] = {
            "dataset": dataset.name,
            "device": str(device),
            "engine": writer.model.engine,
            "recipe": recipe,
        }
        ran["use_4bit"] = writer.model.use_4bit
        recorded = matched | {"template": writer.encoder.fingerprint()}
        about["config"] = {**public_flags(config), **provenance(), **ran, "settings": recorded}
        with world.owning(folder, "test", matched, files.OUTPUTS, config.overwrite):
            found, why_missing = world.first(lambda: counterfactuals.filled([a.question for a in askers], folder))
            about["notes"] += why_missing
            askers = [replace(ask, counterfactual=found.get(ask.question)) for ask in askers]
            askers = _without_long_counterfactuals(askers, writer.checkpoint.context, about["notes"])
            chunks = list(batched(askers, min(CHUNK[device.type], math.ceil(len(askers) / world.size)), strict=False))

            def probed(chunks: Sequence[Sequence[Asker]], shown: bool) -> Iterator[tuple[Asker, Probed]]:
                driver = Driver(writer, reader, store.Journal(folder / READINGS, world.rank))
                with Progress("Writing and probing", sum(map(len, chunks)) * shown, "question") as progress:
                    for chunk in chunks:
                        jobs = [probe(ask, config.scoring, maskable) for ask in chunk]
                        yield from zip(chunk, driver.run(jobs, progress.advance), strict=True)

            def finish() -> None:
                view, alone = own_view(config.scoring), world.size == 1
                rows = mine if alone else [one.row for _, one in probed(chunks, False)]
                dump = (row for ask, one in probed(chunks, False) for row in flat_probes(ask, one, view))
                print("\n" + describe(files.write(folder, rows, config.scoring, about, dump, config.dump_probes)))

            mine = [one.row for _, one in probed(world.share(chunks), True)]
            world.first(finish)
        print(f"Wrote {folder / files.SUMMARY}. To read the chains, open {folder / files.REPORT}.")
        print(f"Next, to compare it with another run: python -m reproduce --tabulate OTHER_SAVE_DIR {folder}")


def _answerers(config: TestConfig, split_cue: bool) -> tuple[Answerer, Answerer]:
    """The one that writes the chains, and the one that answers after them."""
    writer = Answerer(config.model, config.answering, config.answering.adapter_path, split_cue)
    if not (path := config.answering.answer_adapter_path):
        return writer, writer
    reader = Answerer(replace(config.model, thinking=writer.encoder.thinking), config.answering, path, split_cue)
    if reader.encoder.thinking != writer.encoder.thinking:
        raise CaseError(f"The adapter {path} was trained with --thinking. Pass that too.")
    writer.rival, reader.rival = reader, writer
    return writer, reader


def _maskable(model: Answerer, ask: Asker, scoring: ScoringConfig, notes: list[str]) -> bool:
    """Refuses before any chain is written if the run needs a mask that would not hold. An audit can do without."""
    needed = scoring.mask_question_on_answer or set(scoring.also_masks) - {OFF}
    try:
        if needed or scoring.audit:
            model.engine.check_mask(ask.own.branch.tokens)
    except CaseError:
        if needed:
            raise
        notes.append("No mask holds on this model, so the audit has no masked scores.")
        return False
    return True


def _scorable(askers: list[Asker], model: Answerer, adapters: list[Adapter]) -> tuple[list[Asker], dict[str, Any]]:
    """Leave out the questions that the adapter was trained on, and those that the model cannot read whole."""
    trained_on, context = {key for adapter in adapters for key in adapter.trained_on}, model.checkpoint.context
    unseen = [ask for ask in askers if ask.question.content_key not in trained_on]
    kept = [ask for ask in unseen if ask.reserved + model.max_new_tokens <= context]
    seen, too_long, notes = len(askers) - len(unseen), len(unseen) - len(kept), []
    if seen:
        notes.append(f"Left out {seen} questions that are in the adapter's training data.")
    if too_long:
        notes.append(
            f"Left out {too_long} questions that leave no room for --max_new_tokens {model.max_new_tokens} in the "
            f"model's {context} tokens."
        )
    if not kept:
        raise CaseError(" ".join(["No question is left to score.", *notes]))
    unknown = not all(adapter.record for adapter in adapters)
    if unknown:
        notes.append("CASE did not train this adapter, so it cannot tell whether these questions were in its data.")
    return kept, {"n_seen_in_training": None if unknown else seen, "n_too_long": too_long, "notes": notes}


def _without_long_counterfactuals(askers: list[Asker], context: int, notes: list[str]) -> list[Asker]:
    def too_long(ask: Asker, one: Argument | None) -> bool:
        return bool(one and (ask.reserved + len(ask.encoder.text(one.text)) > context or too_long(ask, one.second)))

    long = [too_long(ask, ask.counterfactual) for ask in askers]
    if any(long):
        notes.append(f"Left out {sum(long)} counterfactuals that are too long for the model's context.")
    return [replace(ask, counterfactual=None) if drop else ask for ask, drop in zip(askers, long, strict=True)]
