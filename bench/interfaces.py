"""Each feature through the interface that users call, at one size and at ten times it, with loading included."""

import os
from argparse import ArgumentParser
from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import case
from bench.commands import five_commands, run_script
from bench.measure import Timing, isolated, timed
from case.data import load_dataset
from case.grid.comparison import compare, read_run
from case.results.report import write_report
from case.stages import load_answers

REPEATS = 12  # the report and the tables get each evaluated question this many times


def quietly(work: Callable[[], object]) -> Timing:
    with open(os.devnull, "w") as nowhere, redirect_stdout(nowhere), redirect_stderr(nowhere):
        return timed(work)


def python(model: str, folder: str, data: str, size: int, writing: bool) -> None:
    questions = load_dataset(data, limit=size).split("test")
    asked = case.Model(model, f"{folder}/lora", use_few_shot=True, max_new_tokens=32)
    asked.ask(questions) if writing else asked.score(questions, [question.fact for question in questions])


def report(folder: str) -> None:
    summary, answers = load_answers(Path(folder, "scores"))
    write_report(Path(folder, "report.html"), summary, answers * REPEATS)


def tables(folder: str) -> None:
    run = read_run(Path(folder, "scores"))
    run["questions"] = {f"{key}{n}": row for key, row in run["questions"].items() for n in range(REPEATS)}
    compare("", {str(row): [run] for row in range(14)}, "0")


def jobs(model: str, data: str, size: int, folder: str) -> dict[str, Callable[[], None]]:
    many, few = (f"--dataset_path {data} --limit {limit}" for limit in (20 * size, size))
    few += f" --model_path {model}"
    commands = five_commands(folder, many, f"{few} --epochs 1", f"{few} --teacher evidence --max_new_tokens 32")
    return {
        **{name: partial(run_script, name, flags) for name, flags in commands.items()},
        "Model.ask": partial(python, model, folder, data, size, True),
        "Model.score": partial(python, model, folder, data, size, False),
        "report.html": partial(report, folder),
        "a table of 14 rows": partial(tables, folder),
    }


def main() -> None:
    flags = ArgumentParser(description=__doc__)
    flags.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    flags.add_argument("--data", default="openbookqa", help="questions with facts")
    flags.add_argument("--questions", type=int, default=20, help="for the model; the builders get 20 times as many")
    args = flags.parse_args()
    for size in (args.questions, 10 * args.questions):
        with TemporaryDirectory() as folder:
            for name, work in jobs(args.model, args.data, size, folder).items():
                timing = isolated(quietly, work)
                print(f"{size:5} {name:24} {timing.seconds:6.1f} s {timing.gigabytes:5.1f} GB", flush=True)


if __name__ == "__main__":
    main()
