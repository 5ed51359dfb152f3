"""--probes resample on a planted deciding step, and its time beside the same rollouts through batched transformers.

No question tells its answer. One sentence of the chain, at a random place, picks it; the last only repeats it.
"""

import csv
import random
from argparse import ArgumentParser
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from statistics import fmean

import torch

from bench import peers
from bench.commands import run_script
from bench.measure import Timing, isolated, timed
from bench.planted import ROOMS, THINGS
from case.config import AnsweringConfig, ModelConfig
from case.data import load_dataset
from case.evaluation.answering import Answerer
from case.evaluation.chains import Chain, sentence_starts
from case.evaluation.driver import Driver
from case.evaluation.requests import Asker
from case.probes import resample
from case.records import TEMPERATURE
from case.stages import load_answers

FOLDER, STEPS, LONGEST = Path("results/planted/steps"), 5, 80
BEFORE = ("We put on a coat.", "The day is warm.", "A dog barks outside.", "We make some tea.", "The phone rings.")
AFTER = ("They are heavy.", "It is not far.", "There is room there.", "That door is open.", "It takes a minute.")
DECIDING = "We choose the"


def write_table(train: int, test: int) -> None:
    """Other sentences follow the choice than lead up to it, so that a small model learns to choose only once."""
    rng, rooms = random.Random(0), ROOMS[:4]
    with (FOLDER / "table.csv").open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["id", "split", "question", *"ABCD", "answer", "rationale", "chain"])
        for n in range(train + test):
            gold, place = rng.randrange(4), rng.randrange(STEPS)
            steps = [*rng.sample(BEFORE, place), f"{DECIDING} {rooms[gold]}.", *rng.sample(AFTER, STEPS - 1 - place)]
            chain = " ".join([*steps, f"So they go in the {rooms[gold]}."])
            question = f"Any room will do for these {n} {rng.choice(THINGS)}. Where do they go?"
            table.writerow([n, "train" if n < train else "test", question, *rooms, "ABCD"[gold], chain, chain])


def prepared(name: str, engine: str, count: int) -> tuple[Answerer, list[Asker]]:
    model = Answerer(
        ModelConfig(model_path=name, engine=engine), AnsweringConfig(max_new_tokens=LONGEST), FOLDER / "lora"
    )
    questions = load_dataset(str(FOLDER / "table.csv"), limit=count).split("test")
    chains = (Chain(model.encoder.text(question.rationale), question.rationale) for question in questions)
    return model, [Asker(model.encoder, q, chain=chain) for q, chain in zip(questions, chains, strict=True)]


def case(name: str, count: int) -> Timing:
    model, askers = prepared(name, "tree", count)
    print(f"Engine: {model.engine.name}")
    return timed(partial(Driver(model, model).run, list(map(resample.run, askers))))


@torch.no_grad()
def transformers(name: str, count: int, rows: int) -> Timing:
    """Each rollout writes its own answer, so nothing is read apart. The head is cached, and rows stop as they end."""
    peers.best_settings()
    model, askers = prepared(name, "flat", count)
    net, encoder, shared = model.engine.net, model.encoder, askers[0].prompt.question.start
    starts = [
        (cut, ask.prompt.tokens + ask.chain.tokens[:cut])
        for ask in askers
        for cut in (*sentence_starts(encoder, ask.chain.tokens), len(ask.chain.tokens))
    ]
    waiting = sorted(starts * askers[0].rollouts)

    def run() -> None:
        cached = peers.prefix_cache(net, waiting[0][1][:shared])
        for at in range(0, len(waiting), rows):
            ids, real = peers.padded(net, [tokens for _, tokens in waiting[at : at + rows]], shared)
            options = {
                "do_sample": True,
                "temperature": TEMPERATURE,
                "top_k": 0,
                "max_new_tokens": LONGEST - waiting[at][0],
            }
            net.generate(
                ids,
                attention_mask=real.long(),
                eos_token_id=encoder.end_of_turn,
                pad_token_id=0,
                **options,
                **cached(len(ids)),
            )

    return timed(run)


def main() -> None:
    flags = ArgumentParser(description=__doc__)
    flags.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    flags.add_argument("--questions", type=int, default=30, help="whose steps are scored")
    flags.add_argument("--timed", type=int, default=4, help="of those, how many are timed")
    flags.add_argument("--rows", type=int, nargs="*", default=[16, 32], help="batch sizes to try for generate")
    args = flags.parse_args()
    FOLDER.mkdir(parents=True, exist_ok=True)
    write_table(240, args.questions)
    data, chains = f"--dataset_path {FOLDER}/table.csv", f"{FOLDER}/cot.pkl"
    model = f"{data} --model_path {args.model}"
    with redirect_stdout(None):
        run_script("build_cot_answers", f"{data} --teacher evidence --output_path {chains}")
        training = f"--cleaned_reasoning_path {chains} --few_shot_share 0 --batch_size 8 --epochs 2"
        run_script("CASE_train", f"{model} {training} --output_dir {FOLDER}/lora")
        scoring = f"--chains {FOLDER}/table.csv --probes resample --max_new_tokens {LONGEST} --teacher evidence"
        run_script("CASE_test", f"{model} --adapter_path {FOLDER}/lora {scoring} --save_dir {FOLDER}/scores")
    chains_steps = [row["steps"] for row in load_answers(FOLDER / "scores")[1]]
    named = sum(DECIDING in max(steps, key=lambda step: step["importance"])["text"] for steps in chains_steps)
    print(f"The deciding step has the highest importance in {named} of {len(chains_steps)} chains.")
    print(f"It is the last sentence in {sum(DECIDING in steps[-1]['text'] for steps in chains_steps)}.")
    for label, deciding in (("Deciding", True), ("Other", False)):
        some = [step for steps in chains_steps for step in steps if (DECIDING in step["text"]) == deciding]
        above = fmean(step["importance"] > step["noise_floor"] for step in some)
        importance = fmean(step["importance"] for step in some)
        print(f"{label} steps: mean importance {importance:.2f}, {above:.0%} above the noise floor")
    if args.rows:
        ours = isolated(case, args.model, args.timed).seconds
        for rows in args.rows:
            theirs = isolated(transformers, args.model, args.timed, rows).seconds
            print(f"CASE {ours:.1f} s; transformers, {rows} rows, {theirs:.1f} s: {theirs / ours:.1f}x")


if __name__ == "__main__":
    main()
