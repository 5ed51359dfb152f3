"""Which files, or which rows of one table, make up each split."""

import os
import re
from collections import defaultdict
from dataclasses import replace
from functools import partial
from pathlib import Path

from case.data.dataset import Part
from case.data.files import READERS, read_rows
from case.data.questions import SPLITS, marked_split, to_questions
from case.records import CaseError, Question, digest

ARC_CHALLENGE, ARC_EASY = "ARC-Challenge", "ARC-Easy"
TEST_PERCENT = 20
SHARD = re.compile(r"(.*)-\d+-of-(\d+)(?:-\w+)?")


def arc_config(name: str) -> str:
    """The half of ARC that a file or folder is named for, as `arc_easy` and `ARC-Easy-Dev.jsonl` are, or ""."""
    split = f"(?:[-_ ](?:{'|'.join(SPLITS)}))?"
    match = re.fullmatch(
        rf"(?:ai2[-_ ])?arc[-_ ]?(easy|challenge){split}(?:-\d+-of-\d+)?(?:\.\w+)?", name, re.IGNORECASE
    )
    return f"ARC-{match[1].title()}" if match else ""


def named_split(name: str) -> str | None:
    """The split that stands as a word in a file's name: `ARC-Easy-Dev` and `myTest` have one, `latest` has none."""
    splits = {SPLITS.get(word.lower()) for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)} - {None}
    return splits.pop() if len(splits) == 1 else None


def by_config(source: Path) -> dict[str, list[Path]]:
    """The files of each set of questions in a file or folder. A set without a name has the key ""."""
    own = Path(os.path.abspath(source))
    if source.is_file():
        return {arc_config(own.name) or arc_config(own.parent.name): [source]}
    files = [
        file
        for pattern in ("*", "*/*", "*/*/*")
        for file in sorted(source.glob(pattern))
        if file.suffix.lower() in READERS
        and file.is_file()
        and not any(name.startswith((".", "~$", "__")) for name in file.relative_to(source).parts)
    ]
    named = [file for file in files if _split_of(source, file)]
    unnamed = [file for file in files if file.parent == source and file.suffix.lower() != ".txt"]
    found = defaultdict(list)
    for file in named or unnamed:
        names = file.relative_to(source).parts
        folders = [name for name in names[:-1] if name.lower() not in ("data", *SPLITS)]
        arc = next(filter(None, map(arc_config, (*reversed(names), own.name))), "")
        found[arc if arc and named else "/".join(folders)].append(file)
    return found


def folder_parts(folder: Path, files: list[Path], answer_as: str | None) -> dict[str, Part]:
    by_split = defaultdict(list)
    for file in files:
        if split := _split_of(folder, file):
            by_split[split].append(file)
    if by_split:
        return {
            split: Part(_listed(shards), partial(_read_split, shards, split, answer_as))
            for split, shards in by_split.items()
        }
    if len(files) > 1:
        raise CaseError(
            f"{folder} holds several tables: {_listed(files)}. "
            "Give the path of one, or put train, validation or test in their names."
        )
    return table_parts(files[0], answer_as)


def table_parts(file: Path, answer_as: str | None) -> dict[str, Part]:
    """Split one table by its split column, else by its name, else by a hash of each question."""
    rows = read_rows(file)
    if not rows:
        raise CaseError(f"{file} holds no questions. Add a row for each.")
    groups: dict[str, list[Question]] = defaultdict(list)
    if any(map(marked_split, rows)):
        note = "rows marked {}"
        if row := next((row for row in rows if not marked_split(row)), None):
            raise row.error("the split is empty, though other rows have one. Write train, validation or test.")
        for question in to_questions(rows, None, answer_as):
            groups[question.split].append(question)
    elif name := named_split(file.stem):
        note = "all {}, by its name"
        split = "train" if name == "train" else "test"
        groups[split] = to_questions(rows, split, answer_as)
    else:
        note = f"no split column, so a fixed hash holds out about {TEST_PERCENT}% as test"
        for question in to_questions(rows, "train", answer_as):
            held_out = int(digest("split", question.content_key), 16) % 100 < TEST_PERCENT
            groups["test" if held_out else "train"].append(replace(question, split="test") if held_out else question)
    return {split: Part(f"{file} ({note.format(split)})", questions.copy) for split, questions in groups.items()}


def _split_of(folder: Path, file: Path) -> str | None:
    """The hub's converted copies name the folder and number the file: train/0000.parquet."""
    return named_split(file.stem) or (None if file.parent == folder else SPLITS.get(file.parent.name.lower()))


def _read_split(files: list[Path], split: str, answer_as: str | None) -> list[Question]:
    _check_shards(files, split)
    rows = [row for file in files for row in read_rows(file)]
    for row in rows:
        if (mark := marked_split(row)) not in (None, split):
            raise row.error(
                f"it is marked {mark} in a {split} file. Move the row, or give this file itself as --dataset_path."
            )
    return to_questions(rows, split, answer_as)


def _check_shards(files: list[Path], split: str) -> None:
    """Several files make one split only as the numbered shards of one table, with none missing."""
    tables = set()
    for file in files:
        shard = SHARD.fullmatch(file.stem)
        stem, count = (shard[1], int(shard[2])) if shard else ("" if file.stem.isdecimal() else file.stem, None)
        tables.add((file.parent, stem, file.suffix, count))
    if len(tables) > 1:
        raise CaseError(f"Several files could be the {split} split: {_listed(files)}. Keep one in the folder.")
    if count not in (None, len(files)):
        raise CaseError(f"The {split} split has {count} shards, but these are here: {_listed(files)}. Fetch it again.")


def _listed(files: list[Path]) -> str:
    return ", ".join(map(str, files))
