"""What CASE_train.py does, from its flags to a saved adapter."""

import shutil
from argparse import Namespace
from collections import Counter
from dataclasses import asdict, dataclass

from case import store
from case.data import load_dataset
from case.model import adapter
from case.model.encoding import Encoder
from case.model.engine import Engine
from case.model.loading import Checkpoint
from case.model.processes import World, joined
from case.model.selfcheck import self_check
from case.provenance import provenance
from case.records import CaseError, Question, digest
from case.stages import load_stage
from case.synthesis.flags import public_flags
from case.training.loop import CHECKPOINTS, LOG, Schedule, train
from case.training.mixture import Example, mixture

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
    schedule = Schedule(args.batch_size, args.epochs, args.learning_rate, args.loss_reduction, args.seed)

    net = checkpoint.load(args.dtype, args.use_4bit)
    wrapper = adapter.add_lora(net, args.lora_rank, args.seed)
    engine = Engine(net.train(), args.gradient_checkpointing)
    settings = {
        "stage": "train",
        "model": checkpoint.fingerprint,
        "template": encoder.fingerprint,
        "thinking": encoder.thinking,
        "dtype": str(engine.dtype),
        "use_4bit": args.use_4bit,
        "lora_rank": args.lora_rank,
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
            log = train(engine, groups, schedule, folder, args.checkpoint_seconds, world)
            record = {
                "settings": settings,
                "config": {**public_flags(args), **provenance(), "processes": world.size},
                **data.counts,
                "steps": len(log),
                "trained_on": sorted({question.content_key for question in data.questions}),
            }
            world.first(lambda: adapter.save_adapter(wrapper, folder, record))
            print(f"Wrote the adapter and {LOG} to {folder}.")
        world.first(lambda: shutil.rmtree(folder / CHECKPOINTS, ignore_errors=True))
    print(f"Next: CASE_test.py --adapter_path {folder}")


def _data(args: Namespace, checkpoint: Checkpoint, encoder: Encoder) -> _Data:
    asked = load_dataset(args.dataset_path, args.dataset_config, args.limit).split("train")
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
    for q, chain in chains.items():
        for example in mixture(encoder, q, chain, counterfactuals.get(q), hints.get(q), with_empty):
            if len(example.tokens) > checkpoint.context:  # cutting its tail would cut what is supervised
                too_long[example.kind] += 1
            else:
                kept[example.kind] += 1
                questions.setdefault(q, []).append(example)
    if not questions:
        raise CaseError(
            f"Every example is longer than the {checkpoint.context} tokens that {checkpoint.name} can read."
        )
    print(f"Training on {len(questions)} of {len(asked)} questions: " + ", ".join(f"{n} {k}" for k, n in kept.items()))
    if too_long:
        print(f"Left out {too_long.total()} examples longer than the model's {checkpoint.context} tokens.")
    return _Data(questions, {"examples": dict(kept), "too_long": dict(too_long)})
