"""A whole evaluation, mask on: CASE beside batched transformers with the few-shot prefix cached.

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
from unittest.mock import patch

from bench import peers
from bench.measure import Table, Timing, fastest, forward_operations, isolated, now, timed
from bench.workload import Row, Workload, parser, workload
from case.config import AnsweringConfig, ModelConfig, ScoringConfig
from case.encoding import Encoder
from case.engines.tree.layout import grow
from case.evaluation.answering import Answerer
from case.evaluation.chains import Chain, has_ended
from case.evaluation.driver import Driver
from case.evaluation.probing import probe
from case.evaluation.requests import Asker, Choice, Read, Write
from case.model.loading import Checkpoint
from case.records import Branch, Prompt, Tokens
from case.store import Journal


class Paced(Answerer):
    """Does all the work of writing, for a set number of tokens, and counts the time spent on probes."""

    lengths: dict[Tokens, int]  # by the prompt up to the question's end
    probing = 0.0

    def write(self, prompts: Sequence[Prompt]) -> Iterator[tuple[int, list[int]]]:
        lengths = [self.lengths[prompt.tokens[: prompt.question.stop]] for prompt in prompts]

        def finished(index: int, written: list[int]) -> bool:
            has_ended(self.encoder, written)
            return len(written) >= lengths[index]

        for index, written in self.engine.write(prompts, max(lengths), finished):
            yield index, written[: lengths[index]]

    def read(self, groups: Sequence[Sequence[Read]]) -> list[Choice]:
        start, choices = now(), super().read(groups)
        self.probing += now() - start
        return choices


class Given:
    """Writes the table's chains, and picks the first option."""

    def __init__(self, chain: Tokens) -> None:
        self.chain = chain

    def key(self, request: Read | Write) -> str:
        return request.key

    def write(self, prompts: Sequence[Prompt]) -> Iterator[tuple[int, list[int]]]:
        yield 0, list(self.chain)

    def read(self, groups: Sequence[Sequence[Read]]) -> list[Choice]:
        return [Choice([0.0], 1.0) for group in groups for _ in group]


def askers(encoder: Encoder, rows: list[Row], few_shot: bool) -> list[Asker]:
    return [Asker(encoder, row.question, few_shot, row.counterfactual) for row in rows]


def job(encoder: Encoder, rows: list[Row], few_shot: bool, scoring: ScoringConfig) -> peers.Job:
    asked, chains, branches = askers(encoder, rows, few_shot), [encoder.text(row.chain.text) for row in rows], []
    for ask, given in zip(asked, map(Given, chains), strict=True):
        (probed,) = Driver(given, given).run([probe(ask, scoring)])
        branches += [read.branch for _, read, _ in probed.readings]
    return peers.Job(
        [ask.prompt.tokens for ask in asked], list(map(len, chains)), branches, asked[0].prompt.question.start
    )


@dataclass(frozen=True)
class Stages:
    generation: Timing
    probes: Timing

    @property
    def seconds(self) -> float:
        return self.generation.seconds + self.probes.seconds


def case(load: Workload, few_shot: bool, scoring: ScoringConfig) -> Stages:
    # With no engine named, a failed self-check would have the flat one timed in the tree's place.
    config = ModelConfig(model_path=load.model, dtype=load.dtype, use_4bit=load.four_bit, engine="tree")
    model = Paced(config, AnsweringConfig(), None)
    encoder, engine = model.encoder, model.engine
    # A chain that a model would have ended sooner stays whole, as the peers' do.
    with patch(
        "case.evaluation.requests.cut_chain", lambda _, __, tokens: Chain(tuple(tokens), encoder.decode(tokens))
    ):
        for rows, most in ((load.warm_up, 32), (load.rows, None)):
            asked, model.probing = askers(encoder, rows, few_shot), 0.0
            model.lengths = {
                ask.prompt.tokens[: ask.prompt.question.stop]: len(encoder.text(row.chain.text)[:most])
                for ask, row in zip(asked, rows, strict=True)
            }
            with TemporaryDirectory() as folder:
                driver = Driver(model, model, Journal(Path(folder), 0))
                whole = timed(partial(driver.run, [probe(ask, scoring) for ask in asked]))
    work = job(encoder, load.rows, few_shot, replace(scoring, audit=False))
    written = sum(work.lengths)
    read = len(grow(work.branches).tokens) - len(grow(list(map(Branch, work.prompts))).tokens) - written  # new ones
    return Stages(
        Timing(whole.seconds - model.probing, whole.gigabytes, written, forward_operations(engine.net, written)),
        Timing(model.probing, whole.gigabytes, read, forward_operations(engine.net, read)),
    )


def main() -> None:
    flags = parser(__doc__)
    flags.add_argument("--few_shot", action="store_true", help="show the four examples")
    flags.add_argument(
        "--rows",
        nargs="*",
        type=int,
        default=[0, 16, 32],
        help="batch sizes to try in writing; 0 is all rows over a static cache",
    )
    flags.add_argument("--tokens", nargs="*", type=int, default=[1024, 4096], help="tokens in a batch of flat probes")
    flags.add_argument("--also", nargs="*", default=[], choices=["generate_batch", "audit"], help="more rows")
    flags.add_argument("--gguf", help="the same model for llama.cpp, whose llama-server must be on the PATH")
    flags.add_argument("--once", action="store_true", help="do not time CASE again after the peers")
    flags.add_argument("--mask_scope", default="direct", help="of every contender")
    args = flags.parse_args()
    scoring = ScoringConfig(mask_question_on_answer=True, mask_scope=args.mask_scope)
    with workload(args, "test") as load:
        table, encoder = Table(load.dtype), Checkpoint(load.model).encoder()
        work = job(encoder, load.rows, args.few_shot, scoring)
        print(f"{work.shared} shared tokens; chains of {sum(work.lengths) // len(work.lengths)} tokens on average")
        runs: list[Stages] = []

        def time_case() -> None:
            runs.append(isolated(case, load, args.few_shot, scoring))
            table.show("CASE, generation", runs[-1].generation)
            table.show("CASE, probes", runs[-1].probes)

        time_case()
        if "audit" in args.also:
            audited = isolated(case, load, args.few_shot, replace(scoring, audit=True))
            print(f"With the audit: {audited.seconds / runs[0].seconds:.1f}x the time")
        batches = list(filter(None, args.rows))
        writers = [t for n in batches for t in table.peer(f"generate, {n} rows", peers.generate, load, work, n)]
        if 0 in args.rows:
            writers += table.peer("generate, all rows over a static cache", peers.compiled, load, work)
        readers = [t for n in args.tokens for t in table.peer(f"probes, {n} tokens", peers.probe, load, work, n)]
        alone = list(writers)
        for n in batches if args.gguf else ():
            alone += table.peer(f"llama.cpp, {n} slots", peers.llama_cpp, args.gguf, work, n)
        if "generate_batch" in args.also:
            alone += table.peer("generate_batch", peers.generate_batch, load, work)
        if find_spec("vllm") and not load.four_bit:
            alone += table.peer("vLLM", peers.vllm, load, work)
        if not alone:
            return
        if not args.once:
            time_case()  # a machine's speed drifts while the peers run
        writing, whole = fmean(run.generation.seconds for run in runs), fmean(run.seconds for run in runs)
        print(f"CASE, the mean of its runs: {writing:.1f} + {whole - writing:.1f} s")
        if writers and readers:
            print(
                f"Whole evaluation: {(fastest(writers).seconds + fastest(readers).seconds) / whole:.1f}x transformers"
            )
        print(f"Generation alone: {fastest(alone).seconds / writing:.1f}x the fastest peer")


if __name__ == "__main__":
    main()
