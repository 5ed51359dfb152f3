"""How the training defaults were chosen: candidate settings, scored on validation questions alone."""

import json
from argparse import ArgumentParser
from contextlib import redirect_stdout
from pathlib import Path

from bench.commands import five_commands, run_script

CANDIDATES = {
    "defaults": "",
    "token-b8": "--loss_reduction token --learning_rate 2e-4 --batch_size 8 --epochs 2",
    "token": "--loss_reduction token",
    "2e-4": "--learning_rate 2e-4",
    "5e-4": "--learning_rate 5e-4",
    "2e-3": "--learning_rate 2e-3",
    "no-floor": "--epochs 1",
    "no-head": "--few_shot_share 0",
}


def scores(folder: Path, model: str, data: str, questions: int, candidate: str) -> str:
    """Accuracy and strict without and with the worked examples, and the held-out accuracy on set B."""
    on = f"--dataset_path {data} --limit {questions}"
    testing = f"--dataset_path {data} --limit 64 --model_path {model} --split validation --teacher evidence"
    *stages, (_, test) = five_commands(
        str(folder), on, f"{on} --model_path {model} {CANDIDATES[candidate]}", f"{testing} --max_new_tokens 128"
    ).items()
    for name, flags in stages:
        run_script(name, flags)
    record = json.loads((folder / "lora/training.json").read_text())
    cells = [str(record["steps"]), f"{record['held_out']['counterfactual']['accuracy']:.2f}"]
    for name, flags in (("bare", test.replace("--use_few_shot", "")), ("few_shot", test)):
        run_script("CASE_test", f"{flags} --save_dir {folder / name}")
        summary = json.loads((folder / name / "summary.json").read_text())
        cells.append(f"{summary['accuracy']:.2f}, {summary['strict']:.2f}")
    return " | ".join(cells)


def main() -> None:
    flags = ArgumentParser(description=__doc__)
    flags.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    flags.add_argument("--data", default="lookup", help="with chains or facts of its own, and a validation split")
    flags.add_argument("--questions", type=int, default=240)
    flags.add_argument("--candidates", nargs="+", choices=CANDIDATES, default=list(CANDIDATES))
    args = flags.parse_args()
    for candidate in args.candidates:
        row = (Path(args.model).name, Path(args.data).name, str(args.questions), candidate)
        with redirect_stdout(None):
            found = scores(Path("results/defaults", *row), args.model, args.data, args.questions, candidate)
        print(f"| {' | '.join(row)} | {found} |", flush=True)


if __name__ == "__main__":
    main()
