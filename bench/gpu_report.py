"""The equality tests, then an 8B-shaped model beside its peers, as one table. With no GPU, a tiny model stands in."""

import os
import subprocess
import sys
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator
from contextlib import closing, redirect_stdout
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from bench import evaluation, memory, peers, training
from bench.measure import Timing, Worker, isolated, machine
from bench.random_model import save_random
from bench.workload import Workload, workload
from case.config import ScoringConfig
from case.model.loading import Checkpoint
from case.provenance import provenance

CHAINS = {"short": (6, 64, 32), "long": (36, 16, 8)}  # starter chains joined into one; questions scored; and trained on
TESTS = (
    "tests/test_equality.py",
    "tests/test_gpu.py",
    "tests/test_free_form.py",
    "-k",
    "not five_stages and not teacher",
    "--numprocesses=auto",
    "--maxprocesses=6",
)

type Line = tuple[str, str, Timing, Timing | None]  # the work, the contender, its timing, and CASE's


class Report:
    def __init__(self, path: Path, minutes: float) -> None:
        self.path, self.lines, self.failed = path, list[str](), False
        self.deadline = time.monotonic() + 60 * minutes

    def say(self, *lines: str) -> None:
        """The file is whole after each line, so that a crash leaves what was measured."""
        self.lines += lines
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.path.write_text("\n".join([*self.lines, ""]))
        print(*lines, sep="\n", flush=True)

    def run(self, work: str, name: str, contender: Callable[..., Any], *arguments: Any) -> Any:
        try:
            if time.monotonic() < self.deadline - 60:
                with redirect_stdout(None):
                    return contender(*arguments)
            cause = "not run, for lack of time"
        except Exception as error:  # one contender's fault must not cost the others' rows
            cause = " ".join(f"{type(error).__name__}: {error}".replace("|", " ").split())[:120]
            self.failed |= name == "CASE" or not torch.cuda.is_available()
        self.say(f"| {work} | {name} | {cause} | | | |")
        return None


def card_bytes() -> int:
    return torch.cuda.get_device_properties(0).total_memory


def races(report: Report, worker: Worker, model: str, small: bool, four_bit: bool, in_24_gb: bool) -> Iterator[Line]:
    def loaded(split: str, questions: int, join: int) -> Workload:
        sizes = {"questions": 2, "join": 1 + join // 16} if small else {"questions": questions, "join": join}
        flags = Namespace(model=model, data="starter", dtype="auto", use_4bit=four_bit, **sizes)
        with redirect_stdout(None), workload(flags, split) as load:
            return load

    def against(work: str, ours: Timing | None, name: str, *contender: Any) -> Iterator[Line]:
        if find_spec(name.split(",")[0].lower()) and (theirs := report.run(work, name, *contender)):
            yield work, name, theirs, ours

    scoring, served, compiled = ScoringConfig(mask_question_on_answer=True), list[Any](), list[Any]()
    tokens = 2**25 // Checkpoint(model).width  # in a peer's pass: a narrow model needs more to keep the card busy
    for length, (join, scored, trained) in CHAINS.items():
        load, lessons = loaded("test", scored, join), loaded("train", trained, join)
        job = evaluation.job(Checkpoint(model).encoder(), load.rows, True, scoring)
        mean = sum(job.lengths) // len(job.lengths)
        chains = f"{length} chains ({mean} tokens)"
        both = report.run(f"evaluation, {chains}", "CASE", worker, evaluation.case, load, True, scoring)
        learning = report.run(f"training, {chains}", "CASE", worker, training.case, lessons, four_bit)
        batch = min(32, 1 << max(1, tokens // (mean + 128)).bit_length() - 1)  # 128 is for the question
        sizes = [batch] if small else sorted({batch, max(1, batch // 2)})
        trl = {f"TRL, batches of {n}": (training.trl, lessons, four_bit, f"grouped:{n}") for n in sizes}
        stages: list[tuple[str, Any, Any]] = [
            ("generation", both and both.generation, {"transformers": (peers.generate, load, job, scored)}),
            ("probes", both and both.probes, {"transformers": (peers.probe, load, job, tokens)}),
            ("training", learning, trl),
        ]
        for stage, ours, theirs in stages:
            if ours:
                yield f"{stage}, {chains}", "CASE", ours, None
            for name, peer in theirs.items():
                yield from against(f"{stage}, {chains}", ours, name, worker, *peer)
        if not four_bit:
            writing = (f"generation, {chains}", both and both.generation)
            served.append((*writing, "vLLM", isolated, peers.vllm, load, job))
            compiled.append((*writing, "transformers, compiled", worker, peers.compiled, load, job))
    worker.close()  # the next rows need the whole of a 24 GB card
    if in_24_gb and find_spec("bitsandbytes"):
        work, load = "with --use_4bit, held to 24 GB", loaded("train", 8, CHAINS["short"][0])
        for name, timing in (report.run(work, "CASE", memory.peaks, load, 8 if small else 256) or {}).items():
            yield f"{name}.py {work}", "CASE", timing, None
    for row in served + compiled:  # these are slow to start, and vLLM needs the card before the worker holds any
        yield from against(*row)


def equality_tests(report: Report, small: bool) -> None:
    chosen = ("tests/test_equality.py", "-k", "self_check_passes") if small else TESTS  # `make test` has the others
    tests = subprocess.run([sys.executable, "-m", "pytest", "-q", "--tb=line", *chosen], capture_output=True, text=True)
    outcome = [line for line in tests.stdout.splitlines() if line.startswith("FAILED")] + tests.stdout.splitlines()[-1:]
    report.failed = bool(tests.returncode)
    report.say(
        "Equality tests, in float32 and bfloat16:", "", *(f"    {line}" for line in outcome or [tests.stderr]), ""
    )


def main() -> None:
    flags = ArgumentParser(description=__doc__)
    flags.add_argument("--output", type=Path, default=Path("results/gpu-report.md"))
    flags.add_argument("--minutes", type=float, default=10, help="rows that would start later are left out")
    flags.add_argument("--model", help="race this model instead, with no tests and no 24 GB rows; it must be on disk")
    args = flags.parse_args()
    os.environ["HF_HUB_OFFLINE"] = "1"
    report, worker, small = Report(args.output, args.minutes), Worker(), not torch.cuda.is_available()
    (device, rate), card = worker(machine, "auto"), 0 if small else worker(card_bytes)
    four_bit, about = not small and card < 40e9, provenance()
    versions = ", ".join(f"{name} {version}" for name, version in about["versions"].items())
    report.say(
        f"{device}; matrix products reach {rate / 1e12:.2f} TFLOP/s. {versions}; commit {about['git_commit']}.", ""
    )
    if not args.model:
        equality_tests(report, small)
    shape = args.model or ("A tiny model" if small else "Llama-3.1-8B's shape") + ", random weights"
    shape = "There is no GPU, so these times mean nothing. " * small + shape
    report.say(f"{shape}{', NF4 and checkpointing' * four_bit}. Peers cache the few-shot prefix.", "")
    report.say(
        "| Work | Contender | Seconds | Times CASE's | Peak GB (of the card) | Of the matrix rate |", "|---" * 6 + "|"
    )
    with TemporaryDirectory() as folder, closing(worker):
        model = args.model or save_random(folder, "starter", small)
        for work, name, timing, ours in races(report, worker, model, small, four_bit, not args.model):
            ratio = f"{timing.seconds / ours.seconds:.1f}" if ours else ""
            peak = f"{timing.gigabytes:.1f}" + (f" ({timing.gigabytes * 1e9 / card:.0%})" if card else "")
            share = f"{timing.operations / timing.seconds / rate:.0%}" if timing.operations else ""
            report.say(f"| {work} | {name} | {timing.seconds:.2f} | {ratio} | {peak} | {share} |")
    print(f"\nWrote {args.output}.")
    sys.exit(report.failed)


if __name__ == "__main__":
    from bench import gpu_report  # a child process finds functions by their module's name

    gpu_report.main()
