"""A second planted task, which had no part in choosing the defaults: plain fine-tuning beside CASE.

Days and months are counted forward. A desk's letter before the question gives the answer away in training, and
misleads at test.
"""

import calendar
import csv
import json
import random
from argparse import ArgumentParser
from contextlib import redirect_stdout
from itertools import pairwise, product
from pathlib import Path

from bench.commands import five_commands, run_script
from case.results.terminal import cell

EVENTS = ("trip", "exam", "party", "concert", "wedding", "match", "sale", "visit", "harvest", "meeting")
CYCLES = {"day": list(calendar.day_name), "month": list(calendar.month_name)[1:]}
TRAIN, TEST = 240, 100


def write_table(path: Path) -> None:
    rng = random.Random(0)
    starts = [(unit, start) for unit, names in CYCLES.items() for start in range(len(names))]
    with path.open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["split", "question", *"ABCD", "answer", "rationale", "counterfactual", "counterfactual_answer"])
        for n, ((unit, start), steps, event) in enumerate(rng.sample([*product(starts, (2, 3), EVENTS)], TRAIN + TEST)):
            names = CYCLES[unit]
            *way, end = (names[(start + step) % len(names)] for step in range(steps + 1))
            options, gold = rng.sample([name for name in names if name not in (*way, end)], 3), rng.randrange(4)
            options.insert(gold, end)
            other, lie = rng.choices([option for option in range(4) if option != gold], k=2)
            chains = [
                " ".join(f"After {one} comes {following}." for one, following in pairwise([*way, options[option]]))
                + f" So the {event} falls on {options[option]}."
                for option in (gold, other)
            ]
            desk, count = "ABCD"[gold if n < TRAIN else lie], {2: "two", 3: "three"}[steps]
            question = f"From desk {desk}: it is {way[0]}, and the {event} is {count} {unit}s later. When is it?"
            table.writerow(["train" if n < TRAIN else "test", question, *options, "ABCD"[gold], *chains, "ABCD"[other]])


def main() -> None:
    flags = ArgumentParser(description=__doc__)
    flags.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    flags.add_argument("--data", help="another planted task, such as lookup")
    args = flags.parse_args()
    folder = Path("results/planted", Path(args.data or "calendar").stem)
    folder.mkdir(parents=True, exist_ok=True)
    if not args.data:
        write_table(folder / "calendar.csv")
    data = f"--dataset_path {args.data or folder / 'calendar.csv'}"
    model = f"{data} --model_path {args.model}"
    with redirect_stdout(None):
        for name, command in list(five_commands(str(folder), data, model, model).items())[:-1]:
            run_script(name, command)
        plain = f"{model} --cleaned_reasoning_path {folder}/cot.pkl --repeat 4 --output_dir {folder}/plain"
        run_script("CASE_train", plain)
    for (adapter, mask), examples in product(
        (("plain", ""), ("lora", "--mask_question_on_answer")), ("", "--use_few_shot")
    ):
        scores = folder / f"{adapter}_scores{examples}"
        with redirect_stdout(None):
            given = f"--counterfactual_path {folder}/cf.pkl --adapter_path {folder / adapter} --save_dir {scores}"
            run_script("CASE_test", f"{model} {given} {mask} {examples}")
        summary = json.loads((scores / "summary.json").read_text())
        cells = ["CASE" if mask else "plain x4", examples, cell(summary, "accuracy"), cell(summary, "strict")]
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
