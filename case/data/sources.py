"""What --dataset_path and --dataset_config mean."""

import os
from functools import partial
from pathlib import Path

from case.data import lookup
from case.data.answers import READINGS
from case.data.dataset import Dataset
from case.data.files import READERS
from case.data.folders import ARC_CHALLENGE, arc_config, by_config, folder_parts, table_parts
from case.data.hub import BENCHMARKS, hub_parts
from case.records import CaseError

LOCAL = Path("datasets")
STARTER = Path(__file__).with_name("starter.csv")
NAMES = (*BENCHMARKS, *lookup.NAMES, "starter")


def load_dataset(
    path: str, config: str | None = None, limit: int | None = None, answer_as: str | None = None
) -> Dataset:
    """Find the questions that `path` names: a file, a folder, a name under datasets/, or a built-in name."""
    if limit is not None and limit < 1:
        raise CaseError(f"--limit is {limit}. Give a whole number above 0.")
    if answer_as not in (None, *READINGS):
        raise CaseError(f"--answer_as is one of {', '.join(READINGS)}.")
    config = (arc_config(config) or config) if config else None
    local = _find(path)
    if benchmark := BENCHMARKS.get(path):
        if config not in (None, *benchmark.configs):
            raise _wrong_config(path, config, benchmark.configs)
        wanted = config or benchmark.configs[0]
        both = LOCAL / "ai2_arc"
        if local is None and wanted and arc_config(wanted) and wanted in by_config(both):
            local = both
        if local is None:
            return Dataset(_name(path, wanted), partial(hub_parts, benchmark, wanted), limit)
    elif local is None and path in lookup.NAMES:
        if config:
            raise _wrong_config(path, config, ())
        return Dataset(path, partial(lookup.lookup_parts, path), limit)
    elif local is None:
        raise CaseError(
            f"There is no file or folder {path!r}, here or under {LOCAL}/. "
            f"Give a path that exists, or one of {', '.join(NAMES)}."
        )

    found = by_config(local)
    if not found:
        raise CaseError(f"{local} holds no questions. Put train and test files in it ({', '.join(READERS)}).")
    if benchmark and not config and any(map(arc_config, found)):
        config = wanted  # "ai2_arc" must not come to mean ARC-Easy because only that was downloaded
    config = config or _default_config(local, set(found))
    if config not in found:
        raise _wrong_config(str(local), config, tuple(found))
    parts = (
        partial(folder_parts, local, found[config], answer_as)
        if local.is_dir()
        else partial(table_parts, local, answer_as)
    )
    name = Path(os.path.abspath(local))
    return Dataset(_name(name.name if local.is_dir() else name.stem, config), parts, limit)


def _find(path: str) -> Path | None:
    if not path:  # an empty shell variable must not pass for the current folder
        return None
    for place in (Path(os.path.expanduser(path)), LOCAL / path):
        if place.exists():
            return place
    tables = [table for suffix in READERS if (table := LOCAL / f"{path}{suffix}").is_file()]
    if len(tables) > 1:
        raise CaseError(f"{path!r} could be {' or '.join(map(str, tables))}. Give the path of one.")
    if tables:
        return tables[0]
    return STARTER if path == "starter" else None


def _default_config(folder: Path, configs: set[str]) -> str:
    if len(configs) == 1:
        return next(iter(configs))
    if "" in configs:
        return ""
    if all(map(arc_config, configs)):
        return ARC_CHALLENGE
    if configs == {"main", "additional"}:  # OpenBookQA's: the same questions, without and with their facts
        return "additional"
    raise CaseError(f"{folder} holds several sets: {', '.join(sorted(configs))}. Choose one with --dataset_config.")


def _wrong_config(source: str, config: str | None, configs: tuple[str, ...]) -> CaseError:
    named = " or ".join(sorted(filter(None, configs)))
    cure = f"Give --dataset_config {named}" if named else "It has no named parts: leave --dataset_config out"
    return CaseError(f"{source} has no config {config}. {cure}, or give another --dataset_path.")


def _name(source: str, config: str) -> str:
    return source if config in ("", source) else f"{source} ({config})"
