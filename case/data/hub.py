"""The benchmarks on the Hugging Face hub."""

from dataclasses import dataclass
from functools import partial

lazy import datasets

from case.data.dataset import Part
from case.data.folders import ARC_CHALLENGE, ARC_EASY
from case.data.questions import to_questions
from case.data.rows import numbered
from case.records import CaseError, Question


@dataclass(frozen=True)
class Benchmark:
    repo: str
    splits: frozendict[str, int]  # each with its size on the dataset's card, for --dry_run
    configs: tuple[str, ...] = ("",)  # the first is the default
    revision: str | None = None


_CHALLENGE = frozendict(train=1119, validation=299, test=1172)
BENCHMARKS = {
    "ai2_arc": Benchmark("allenai/ai2_arc", _CHALLENGE, (ARC_CHALLENGE, ARC_EASY)),
    "arc_easy": Benchmark("allenai/ai2_arc", frozendict(train=2251, validation=570, test=2376), (ARC_EASY,)),
    "arc_challenge": Benchmark("allenai/ai2_arc", _CHALLENGE, (ARC_CHALLENGE,)),
    "strategyqa": Benchmark("ChilleD/StrategyQA", frozendict(train=1603, test=687)),
    # Its main branch is a loading script, which `datasets` no longer runs.
    "logiqa": Benchmark(
        "lucasmccabe/logiqa", frozendict(train=7376, validation=651, test=651), revision="refs/convert/parquet"
    ),
    "openbookqa": Benchmark(
        "allenai/openbookqa", frozendict(train=4957, validation=500, test=500), ("additional", "main")
    ),
}


def hub_parts(benchmark: Benchmark, config: str) -> dict[str, Part]:
    parts = {}
    for split, size in benchmark.splits.items():
        origin = f"the hub's {' '.join(filter(None, (benchmark.repo, config, split)))}"
        parts[split] = Part(
            origin,
            partial(_download, benchmark, config, split, origin),
            size if config == benchmark.configs[0] else None,
        )
    return parts


def _download(benchmark: Benchmark, config: str, split: str, origin: str) -> list[Question]:
    try:
        records = datasets.load_dataset(benchmark.repo, config or None, split=split, revision=benchmark.revision)
    except Exception as error:  # the library and its HTTP clients share no narrower base
        raise CaseError(
            f"Could not load {origin} ({type(error).__name__}: {error}). Check the connection, or fetch "
            f"{benchmark.repo} with `hf download --repo-type dataset` and give that folder as --dataset_path."
        ) from None
    return to_questions(numbered(origin, records), split, None)
