"""The benchmarks on the Hugging Face hub."""

from dataclasses import dataclass
from functools import partial

from case.data.dataset import Part
from case.data.folders import ARC_CHALLENGE, ARC_EASY
from case.data.questions import to_questions
from case.data.rows import numbered
from case.records import CaseError, Question


@dataclass(frozen=True)
class Benchmark:
    repo: str
    configs: tuple[str, ...] = ("",)  # the first is the default
    splits: tuple[str, ...] = ("train", "validation", "test")
    revision: str | None = None


BENCHMARKS = {
    "ai2_arc": Benchmark("allenai/ai2_arc", (ARC_CHALLENGE, ARC_EASY)),
    "arc_easy": Benchmark("allenai/ai2_arc", (ARC_EASY,)),
    "arc_challenge": Benchmark("allenai/ai2_arc", (ARC_CHALLENGE,)),
    "strategyqa": Benchmark("ChilleD/StrategyQA", splits=("train", "test")),
    # Its main branch is a loading script, which `datasets` no longer runs.
    "logiqa": Benchmark("lucasmccabe/logiqa", revision="refs/convert/parquet"),
    "openbookqa": Benchmark("allenai/openbookqa", ("additional", "main")),
}

SIZES = {  # from the dataset cards
    ARC_CHALLENGE: {"train": 1119, "test": 1172},
    ARC_EASY: {"train": 2251, "test": 2376},
    "ChilleD/StrategyQA": {"train": 1603, "test": 687},
    "lucasmccabe/logiqa": {"train": 7376, "test": 651},
    "allenai/openbookqa": {"train": 4957, "test": 500},
}


def hub_parts(benchmark: Benchmark, config: str) -> dict[str, Part]:
    parts, sizes = {}, SIZES.get(config) or SIZES[benchmark.repo]
    for split in benchmark.splits:
        origin = f"the hub's {' '.join(filter(None, (benchmark.repo, config, split)))}"
        parts[split] = Part(origin, partial(_download, benchmark, config, split, origin), sizes.get(split))
    return parts


def _download(benchmark: Benchmark, config: str, split: str, origin: str) -> list[Question]:
    import datasets

    try:
        records = datasets.load_dataset(benchmark.repo, config or None, split=split, revision=benchmark.revision)
    except Exception as error:  # the library and its HTTP clients share no narrower base
        raise CaseError(
            f"Could not load {origin} ({type(error).__name__}: {error}). Check the connection, or fetch "
            f"{benchmark.repo} with `hf download --repo-type dataset` and give that folder as --dataset_path."
        ) from None
    return to_questions(numbered(origin, records), split)
