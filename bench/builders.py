"""Time --help, the biased builder and the API teacher. Run from the repository root: python -m bench.builders"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from case.cli import number, whole
from tests.mock_teacher import MockTeacher, Request, Response, good

SCRIPTS = ("build_cot_answers", "build_counterfactual", "build_biased_questions", "CASE_train", "CASE_test")


def seconds(script: str, *argv: object) -> float:
    """The whole life of a script's process."""
    start = time.perf_counter()
    subprocess.run([sys.executable, f"{script}.py", *map(str, argv)], check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


def generated(path: Path, count: int) -> tuple[object, ...]:
    """Write a table of training questions, and return the flags that name it."""
    with path.open("w") as file:
        for n in range(count):
            row = {
                "split": "train",
                "question": f"A student keeps {n} seeds in a dark, dry box for a week. How many more can it hold?",
                "choices": [f"about {n + more} seeds" for more in range(4)],
                "answer": "ABCD"[n % 4],
                "rationale": "The box is dry, so no seed swells. " * 10,
            }
            file.write(json.dumps(row) + "\n")
    return "--dataset_path", path


def biased_seconds(folder: Path, count: int) -> float:
    data, chains = generated(folder / "many.jsonl", count), folder / "chains.pkl"
    seconds("build_cot_answers", *data, "--output_path", chains, "--teacher", "evidence")
    files = ("--cleaned_reasoning_path", chains, "--output_path", folder / "biased.pkl")
    return seconds("build_biased_questions", *data, *files)


def api_shares(folder: Path, concurrency: int, latency: float, rounds: int = 40) -> tuple[float, float]:
    """The share of the allowed rate from the first request to the last reply, and over the whole process."""
    arrivals = []

    def respond(request: Request) -> Response:
        arrivals.append(time.perf_counter())
        return good(request)

    data = generated(folder / "few.jsonl", concurrency * rounds)
    with MockTeacher(respond, latency) as teacher:
        flags = ("--base_url", teacher.url, "--concurrency", concurrency)
        taken = seconds("build_cot_answers", *data, *flags, "--output_path", folder / f"api{concurrency}.pkl")
    return rounds * latency / (max(arrivals) + latency - min(arrivals)), rounds * latency / taken


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--questions", type=whole(1), default=100_000, help="for the biased builder")
    parser.add_argument("--latency", type=number(0.001), default=0.25, help="seconds that the mock takes to reply")
    parser.add_argument("--concurrency", type=whole(1), nargs="+", default=[16, 64])
    args = parser.parse_args()

    for script in SCRIPTS:
        median = statistics.median(seconds(script, "--help") for _ in range(5))
        print(f"{script}.py --help: {median:.2f} s, the median of 5 (target: under 0.5 s)")
    with tempfile.TemporaryDirectory() as folder:
        taken = biased_seconds(Path(folder), args.questions)
        print(f"biased builder, {args.questions:,} questions: {taken:.1f} s (target: 100,000 in under 30 s)")
        for concurrency in args.concurrency:
            asking, overall = api_shares(Path(folder), concurrency, args.latency)
            print(
                f"API teacher, concurrency {concurrency}, latency {args.latency} s: {asking:.1%} of the allowed rate "
                f"(target: 90%); {overall:.1%} with start-up"
            )


if __name__ == "__main__":
    main()
