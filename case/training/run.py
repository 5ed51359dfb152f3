"""What CASE_train.py does, from its flags to a saved adapter."""

import shutil
from argparse import Namespace
from collections import Counter
from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import partial

from case import store
from case.cli import next_command
from case.data import load_dataset
from case.model import adapter
from case.model.encoding import Encoder
from case.model.engine import Engine
from case.model.loading import Checkpoint
from case.model.processes import World, joined
from case.model.selfcheck import self_check
from case.provenance import provenance
from case.records import CaseError, Question, digest
from case.stages import load_own_chains, load_stage
from case.synthesis.flags import public_flags
from case.training import frodo, loss
from case.training.likelihood import Batch
from case.training.loop import CHECKPOINTS, LOG, Schedule, train
from case.training.mixture import Example, hinted_chain, mixture

EXAMPLES = "examples.jsonl"
OUTPUTS = (adapter.RECORD, adapter.WEIGHTS, adapter.CONFIG, CHECKPOINTS, LOG, EXAMPLES)


@dataclass(frozen=True)
class _Data:
    questions: dict[Question, list[Example]]
    counts: dict[str, dict[str, int]]


def run(args: Namespace) -> None:
    with joined() as world:
        _run(args, world)


def _run(args: Namespace, world: World) -> None:
    checkpoint, folder = Checkpoint(args.model_path), args.output_dir
    encoder = checkpoint.encoder(args.thinking)
    data = _data(args, checkpoint, encoder)
    groups = list(data.questions.values())
    schedule = Schedule(args.batch_size, args.epochs, args.learning_rate, args.seed)
    start = adapter.Adapter.to_train_further(args.start_from, encoder) if args.start_from else None

    net = checkpoint.load(args.dtype, args.use_4bit)
    wrapper = adapter.add_lora(net, args.lora_rank, args.seed)
    if start:
        start.copy_into(wrapper, checkpoint)
    engine = Engine(net.train(), args.gradient_checkpointing)
    settings = {
        "stage": "train",
        "model": checkpoint.fingerprint,
        "template": encoder.fingerprint,
        "thinking": encoder.thinking,
        "dtype": str(engine.dtype),
        "use_4bit": args.use_4bit,
        "lora_rank": args.lora_rank,
        "recipe": args.recipe,
        "start_from": start and start.fingerprint,
        "loss_reduction": args.loss_reduction,
        **asdict(schedule),
        "examples": data.counts["examples"],
        "data": digest([digest([example.tokens for example in examples]) for examples in groups]),
    }
    with world.owning(folder, settings, OUTPUTS, args.overwrite):
        if args.dump_examples:
            world.first(lambda: store.write_lines(folder / EXAMPLES, (e.flat() for group in groups for e in group)))
        if world.first((folder / adapter.RECORD).exists):
            print(f"{folder} already holds this adapter.")
        else:
            self_check(engine, encoder)
            step = _step(args, engine, groups, world)
            log = train(engine, groups, step, schedule, folder, args.checkpoint_seconds, world)
            record = {
                "settings": settings,
                "config": {**public_flags(args), **provenance(), "processes": world.size},
                **data.counts,
                "steps": len(log),
                "trained_on": sorted({q.content_key for q in data.questions}.union(start.trained_on if start else ())),
            }
            world.first(lambda: adapter.save_adapter(wrapper, folder, record))
            print(f"Wrote the adapter and {LOG} to {folder}.")
        world.first(lambda: shutil.rmtree(folder / CHECKPOINTS, ignore_errors=True))
    same = {name: getattr(args, name) for name in ("model_path", "use_4bit", "counterfactual_path")}
    flags = {"adapter_path": folder, "mask_question_on_answer": True, "save_dir": f"{folder}_evaluation"}
    print(next_command(args, "CASE_test", **same, **flags))


def _step(args: Namespace, engine: Engine, questions: Batch, world: World) -> Callable[[Batch], loss.Step]:
    if not args.recipe.startswith("frodo"):
        return partial(loss.backpropagate, engine, reduction=args.loss_reduction, world=world)
    chosen = frodo.writer_loss(engine, questions, world) if args.recipe == "frodo_writer" else frodo.answerer_loss
    return partial(frodo.backpropagate, engine, loss=chosen, world=world)


def _data(args: Namespace, checkpoint: Checkpoint, encoder: Encoder) -> _Data:
    asked = load_dataset(args.dataset_path, args.dataset_config, args.limit).split("train")
    if args.own_chains:
        chains = load_own_chains(args.own_chains, asked)
    else:
        chains = load_stage(args.cleaned_reasoning_path, "chains").require(asked)
    counterfactuals, hints = (
        load_stage(path, kind).require(list(chains)) if path else {}
        for path, kind in ((args.counterfactual_path, "counterfactuals"), (args.biased_questions_path, "biased"))
    )
    for path, rows in (
        (args.cleaned_reasoning_path, chains),
        (args.counterfactual_path, counterfactuals),
        (args.biased_questions_path, hints),
    ):
        if path and not rows:
            raise CaseError(f"{path} has no row for any training question: its builder dropped them all.")

    questions: dict[Question, list[Example]] = {}
    kept: Counter[str] = Counter()
    too_long: Counter[str] = Counter()
    with_empty = args.enable_stage1_answer_only_qbody_mask_data
    in_pairs = {"frodo_writer": frodo.writer_examples, "frodo_answerer": frodo.answerer_examples}.get(args.recipe)
    for q in counterfactuals if in_pairs else chains:
        if in_pairs:
            examples = in_pairs(encoder, q, chains[q], counterfactuals[q])
        else:
            examples = mixture(encoder, q, chains[q], counterfactuals.get(q), hints.get(q), with_empty)
        if args.recipe == "robust":
            examples.append(hinted_chain(encoder, q, chains[q], args.seed))
        # Cutting an example's tail would cut what is supervised. FRODO's losses need all of a question's examples.
        fitting = [example for example in examples if len(example.tokens) <= checkpoint.context]
        if fitting and (not in_pairs or fitting == examples):
            questions[q] = fitting
        for example in examples:
            (kept if example in questions.get(q, ()) else too_long)[example.kind] += 1
    if not questions:
        raise CaseError(
            f"Every example is longer than the {checkpoint.context} tokens that {checkpoint.name} can read."
        )
    print(f"Training on {len(questions)} of {len(asked)} questions: " + ", ".join(f"{n} {k}" for k, n in kept.items()))
    if too_long:
        print(f"Left out {too_long.total()} examples longer than the model's {checkpoint.context} tokens.")
    return _Data(questions, {"examples": dict(kept), "too_long": dict(too_long)})
