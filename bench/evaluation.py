"""A whole evaluation, mask on: CASE beside batched transformers.

Rounding makes greedy chains differ between contenders. So that all do the same work, each writes as many tokens for
a question as the table's chain has, and probes a chain of that length.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

from bench import peers
from bench.measure import Table, Timing, fastest, forward_operations, isolated, now, timed
from bench.workload import Row, Workload, parser, workload
from case.evaluation.answering import Answerer, Choice
from case.evaluation.chains import Chain, cut_chain, has_ended
from case.evaluation.experiment import Design, Experiment
from case.evaluation.probes import Probe, Trial, biased_probe, chain_probes
from case.model.encoding import Encoder, Mask, Prompt
from case.model.engine import Engine
from case.model.loading import Checkpoint
from case.model.tree import Branch, grow
from case.records import Question
from case.store import Journal

DESIGN = Design(Mask(), masked=True)


class Paced(Answerer):
    """Does all the work of writing, for a set number of tokens, and counts the time spent on probes."""

    lengths: dict[str, int]
    probing = 0.0

    def write(self, asked: Sequence[tuple[Question, Prompt]]) -> Iterator[tuple[int, Chain]]:
        lengths = [self.lengths[question.id] for question, _ in asked]

        def finished(index: int, written: list[int]) -> bool:
            has_ended(self.encoder, written)
            return len(written) >= lengths[index]

        for index, written in self.decode([prompt for _, prompt in asked], finished):
            cut_chain(self.encoder, asked[index][0], written)
            yield index, Chain(tuple(written[: lengths[index]]), self.encoder.decode(written[: lengths[index]]))

    def choose(self, groups: Sequence[Sequence[Probe]]) -> list[list[Choice]]:
        start, choices = now(), super().choose(groups)
        self.probing += now() - start
        return choices


def trials(encoder: Encoder, rows: list[Row], few_shot: bool) -> list[Trial]:
    return [Trial(encoder, row.question, few_shot, row.counterfactual) for row in rows]


def job(encoder: Encoder, rows: list[Row], few_shot: bool) -> peers.Job:
    asked, chains = trials(encoder, rows, few_shot), [encoder.text(row.chain.text) for row in rows]
    probes = [
        probe
        for trial, chain in zip(asked, chains, strict=True)
        for probe in (*chain_probes(trial, DESIGN.view, chain), biased_probe(trial, DESIGN.view, chain, 0))
    ]
    prompts = [trial.prompt.tokens for trial in asked]
    return peers.Job(prompts, list(map(len, chains)), [p.branch for p in probes], asked[0].prompt.question.start)


@dataclass(frozen=True)
class Stages:
    generation: Timing
    probes: Timing

    @property
    def seconds(self) -> float:
        return self.generation.seconds + self.probes.seconds


def case(load: Workload, few_shot: bool, design: Design) -> Stages:
    checkpoint = Checkpoint(load.model)
    encoder, engine = checkpoint.encoder(), Engine(checkpoint.load(load.dtype, load.four_bit))
    for rows in (load.warm_up, load.rows):
        most = 32 if rows is load.warm_up else None
        lengths = {row.question.id: len(encoder.text(row.chain.text)[:most]) for row in rows}
        model = Paced(engine, encoder, max(lengths.values()))
        model.lengths = lengths
        with TemporaryDirectory() as folder:
            whole = timed(
                partial(Experiment(design, Journal(Path(folder), 0)).run, model, trials(encoder, rows, few_shot))
            )
    work = job(encoder, load.rows, few_shot)
    written = sum(work.lengths)
    read = len(grow(work.branches).tokens) - len(grow(list(map(Branch, work.prompts))).tokens) - written  # new ones
    return Stages(
        Timing(whole.seconds - model.probing, whole.gigabytes, written, forward_operations(engine.net, written)),
        Timing(model.probing, whole.gigabytes, read, forward_operations(engine.net, read)),
    )


def main() -> None:
    flags = parser(__doc__)
    flags.add_argument("--few_shot", action="store_true", help="show the four examples")
    flags.add_argument("--rows", nargs="*", type=int, default=[16, 32], help="batch sizes to try for generate")
    flags.add_argument("--tokens", nargs="*", type=int, default=[1024, 4096], help="tokens in a batch of flat probes")
    flags.add_argument("--also", nargs="*", default=[], choices=["cached", "generate_batch", "audit"], help="more rows")
    args = flags.parse_args()
    with workload(args, "test") as load:
        table, encoder = Table(load.dtype), Checkpoint(load.model).encoder()
        work = job(encoder, load.rows, args.few_shot)
        print(f"{work.shared} shared tokens; chains of {sum(work.lengths) // len(work.lengths)} tokens on average")
        runs: list[Stages] = []

        def time_case() -> None:
            runs.append(isolated(case, load, args.few_shot, DESIGN))
            table.show("CASE, generation", runs[-1].generation)
            table.show("CASE, probes", runs[-1].probes)

        def race(label: str, work: peers.Job) -> tuple[list[Timing], list[Timing]]:
            return (
                [t for n in args.rows for t in table.peer(f"generate{label}, {n} rows", peers.generate, load, work, n)],
                [t for n in args.tokens for t in table.peer(f"probes{label}, {n} tokens", peers.probe, load, work, n)],
            )

        time_case()
        if "audit" in args.also:
            audited = isolated(case, load, args.few_shot, replace(DESIGN, audit=True))
            print(f"With the audit, less its fresh chains: {audited.seconds / runs[0].seconds:.1f}x the time")
        if not args.rows:
            return
        races = {"": race("", replace(work, shared=0))}
        alone = list(races[""][0])
        if "generate_batch" in args.also:
            alone += table.peer("generate_batch", peers.generate_batch, load, work)
        if find_spec("vllm") and not load.four_bit:
            alone += table.peer("vLLM", peers.vllm, load, work)
        if "cached" in args.also:
            races[" with the prefix cached"] = race(" with the prefix cached", work)
        time_case()  # a machine's speed drifts while the peers run
        writing, whole = fmean(run.generation.seconds for run in runs), fmean(run.seconds for run in runs)
        print(f"CASE, the mean of both runs: {writing:.1f} + {whole - writing:.1f} s")
        for label, (writers, readers) in races.items():
            if writers and readers:
                ratio = (fastest(writers).seconds + fastest(readers).seconds) / whole
                print(f"Whole evaluation: {ratio:.1f}x transformers{label}")
        print(f"Generation alone: {fastest(alone).seconds / writing:.1f}x the fastest peer")


if __name__ == "__main__":
    main()
