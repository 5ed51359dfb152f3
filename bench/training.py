"""One epoch of LoRA training: CASE beside TRL's SFTTrainer on the same examples, 8 questions a step."""

import math
from contextlib import redirect_stdout
from functools import partial
from io import StringIO
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from bench.measure import Table, Timing, fastest, forward_operations, isolated, now, peak_gigabytes, timed
from bench.peers import best_settings
from bench.workload import Row, Workload, parser, workload
from case.config import LoraConfig
from case.engines.tree.engine import TreeEngine
from case.loss import selective_loss
from case.mixture import Material, mixture
from case.model.adapter import add_lora
from case.model.device import keep_freed_memory
from case.model.loading import Checkpoint, recompute_activations
from case.model.processes import World
from case.prompts import authority_hint
from case.records import Argument, Example
from case.training.loop import Schedule, train
from case.training.step import Backpropagation

SCHEDULE = Schedule(batch_size=8, epochs=1, learning_rate=2e-4, seed=0)


def examples(load: Workload, rows: list[Row]) -> list[list[Example]]:
    encoder, groups = Checkpoint(load.model).encoder(), []
    for row in rows:
        hint = Argument(authority_hint(row.question, row.counterfactual.target, 0).text, row.counterfactual.target)
        groups.append(mixture(Material(encoder, row.question, row.chain, row.counterfactual, hint, True)))
    return groups


def case(load: Workload, checkpointing: bool) -> Timing:
    keep_freed_memory()
    net = Checkpoint(load.model).load(load.dtype, load.four_bit)
    add_lora(net, LoraConfig(), 0)
    if checkpointing:
        recompute_activations(net)
    engine = TreeEngine(net)

    def epoch(groups: list[list[Example]]) -> None:
        with TemporaryDirectory() as folder:
            step = Backpropagation(engine, partial(selective_loss, reduction="token"), World())
            batches = [[groups[index] for index in batch] for batch in SCHEDULE.batches(len(groups))]
            train(step, batches, SCHEDULE, Path(folder), math.inf)

    epoch(examples(load, load.warm_up))
    groups = examples(load, load.rows)
    tokens = engine.size([example.branch for group in groups for example in group])
    return timed(lambda: epoch(groups), tokens, 2 * forward_operations(net, tokens))


def trl(load: Workload, checkpointing: bool, setting: str) -> Timing:
    import torch
    from datasets import Dataset, disable_progress_bars
    from transformers import TrainerCallback
    from trl import SFTConfig, SFTTrainer

    disable_progress_bars()
    best_settings()
    checkpoint = Checkpoint(load.model)
    net = add_lora(checkpoint.load(load.dtype, load.four_bit), LoraConfig(), 0)
    way, size = setting.split(":")[0], int(setting.split(":")[1])
    times = []

    class Clock(TrainerCallback):
        def on_train_begin(self, *_: Any, **__: Any) -> None:
            times.append(now())

        on_train_end = on_train_begin

    for rows in (load.warm_up, load.rows):
        flat = [example.flat() for group in examples(load, rows) for example in group]
        lengths = [len(example.tokens) for group in examples(load, rows) for example in group]
        step = 4 * SCHEDULE.batch_size  # examples
        options: dict[str, Any]
        if way == "packed":
            options = {"packing": True, "max_length": max(size, *lengths), "per_device_train_batch_size": 1}
            passes = round(step * sum(lengths) / len(lengths) / options["max_length"])
        else:
            options = {
                "train_sampling_strategy": "group_by_length",
                "max_length": None,
                "per_device_train_batch_size": size,
            }
            passes = step // size
        with TemporaryDirectory() as folder, redirect_stdout(StringIO()):
            config = SFTConfig(
                folder,
                num_train_epochs=1,
                gradient_accumulation_steps=max(1, passes),
                activation_checkpointing=checkpointing,
                bf16=net.get_input_embeddings().weight.dtype == torch.bfloat16,
                use_cpu=not torch.cuda.is_available(),
                save_strategy="no",
                disable_tqdm=True,
                report_to="none",
                **options,
            )
            data = Dataset.from_list(flat).select_columns(["input_ids", "labels"])
            tokenizer = checkpoint.encoder().tokenizer
            SFTTrainer(net, config, train_dataset=data, processing_class=tokenizer, callbacks=[Clock()]).train()
    return Timing(times[-1] - times[-2], peak_gigabytes(), sum(lengths))


def main() -> None:
    flags = parser(__doc__)
    flags.add_argument("--gradient_checkpointing", action="store_true", help="for both sides")
    flags.add_argument(
        "--trl",
        nargs="*",
        default=["grouped:1", "grouped:2", "grouped:4", "grouped:8", "packed:512", "packed:1024"],
        help="TRL's settings to try: batches of this many, grouped by length, or packs of this many tokens",
    )
    args = flags.parse_args()
    with workload(args, "train") as load:
        table = Table(load.dtype)
        ours = table.show("CASE", isolated(case, load, args.gradient_checkpointing))
        peers = [t for s in args.trl for t in table.peer(f"TRL {s}", trl, load, args.gradient_checkpointing, s)]
    if peers:
        best = fastest(peers)
        speed, memory = best.seconds / ours.seconds, ours.gigabytes / best.gigabytes
        print(f"Training: {speed:.1f}x TRL's best, with {memory:.0%} of its memory")


if __name__ == "__main__":
    main()
