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
from case.training import frodo, held_out, loss
from case.training.likelihood import Batch
from case.training.loop import CHECKPOINTS, LOG, Schedule, default_epochs, default_rate, train
from case.training.mixture import Example, after_few_shot, hinted_chain, mixture

EXAMPLES = "examples.jsonl"
OUTPUTS = (adapter.RECORD, adapter.WEIGHTS, adapter.CONFIG, CHECKPOINTS, LOG, EXAMPLES)


@dataclass(frozen=True)
class _Data:
    questions: dict[Question, list[Example]]
    held_out: Batch
    few_shot: set[int]  # places in `questions`
    counts: dict[str, dict[str, int]]


def run(args: Namespace) -> None:
    with joined() as world:
        _run(args, world)


def _run(args: Namespace, world: World) -> None:
    checkpoint, folder = Checkpoint(args.model_path), args.output_dir
    encoder = checkpoint.encoder(args.thinking)
    data = _data(args, checkpoint, encoder)
    groups = list(data.questions.values())
    epochs = args.epochs or default_epochs(len(groups), args.batch_size)
    rate = default_rate(checkpoint.config.hidden_size) if args.learning_rate is None else args.learning_rate
    schedule = Schedule(args.batch_size * args.repeat, epochs * args.repeat, rate, args.seed)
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
            log = train(engine, groups, step, schedule, folder, args.checkpoint_seconds, world, data.few_shot)
            record = {
                "settings": settings,
                "config": {**public_flags(args), **provenance(), "processes": world.size},
                **data.counts,
                "steps": len(log),
                "held_out": held_out.measure(engine, data.held_out, world) if data.held_out else {},
                "trained_on": sorted({q.content_key for q in data.questions}.union(start.trained_on if start else ())),
            }
            world.first(lambda: adapter.save_adapter(wrapper, folder, record))
            print(f"Wrote the adapter and {LOG} to {folder}.")
        world.first(lambda: shutil.rmtree(folder / CHECKPOINTS, ignore_errors=True))
        print(held_out.describe(store.read_record(folder / adapter.RECORD).get("held_out", {})))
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
    back = held_out.lowest(
        chains, min(len(chains) // 10, held_out.MOST) if args.held_out is None else args.held_out, "held out"
    )
    if len(back) == len(chains):
        raise CaseError(f"--held_out {args.held_out} leaves none of the {len(chains)} questions to train on.")
    rest = chains.keys() - back
    shown = held_out.lowest(rest, round(args.few_shot_share * len(rest)), "few-shot")
    for q in counterfactuals if in_pairs else chains:
        if in_pairs:
            examples = in_pairs(encoder, q, chains[q], counterfactuals[q])
        else:
            examples = mixture(encoder, q, chains[q], counterfactuals.get(q), hints.get(q), with_empty)
        if args.recipe == "robust":
            examples.append(hinted_chain(encoder, q, chains[q], args.seed))
        if q in shown:
            longer = [after_few_shot(encoder, q, example) for example in examples]
            if all(len(example.tokens) <= checkpoint.context for example in longer):
                examples = longer
            else:
                shown.remove(q)
        # Cutting an example's tail would cut what is supervised. FRODO's losses need all of a question's examples.
        fitting = [example for example in examples if len(example.tokens) <= checkpoint.context]
        if fitting and (not in_pairs or fitting == examples):
            questions[q] = fitting
        for example in () if q in back else examples:
            (kept if example in questions.get(q, ()) else too_long)[example.kind] += 1
    unseen = [questions.pop(q) for q in list(questions) if q in back]
    if not questions:
        raise CaseError(
            f"Every example is longer than the {checkpoint.context} tokens that {checkpoint.name} can read."
        )
    print(f"Training on {len(questions)} of {len(asked)} questions: " + ", ".join(f"{n} {k}" for k, n in kept.items()))
    if too_long:
        print(f"Left out {too_long.total()} examples longer than the model's {checkpoint.context} tokens.")
    few_shot = {index for index, q in enumerate(questions) if q in shown}
    print(f"{len(few_shot)} of them follow the worked examples, and {len(unseen)} more are held out.")
    return _Data(questions, unseen, few_shot, {"examples": dict(kept), "too_long": dict(too_long)})
