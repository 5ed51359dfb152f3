"""Writing results so that a crash, a second run or a changed flag loses nothing."""

import json
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

lazy from filelock import FileLock, Timeout

from case.provenance import code_fingerprint
from case.records import CaseError, digest

FORMAT = 2
SETTINGS = "settings.json"


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path that replaces `path` once it is whole and on disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.partial")
    try:
        yield scratch
        with scratch.open("rb+") as file:
            os.fsync(file.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_bytes(path: Path, data: bytes) -> None:
    with atomic(path) as scratch:
        scratch.write_bytes(data)


def write_json(path: Path, value: object) -> None:
    write_bytes(path, (json.dumps(value, indent=2) + "\n").encode())


def write_lines(path: Path, rows: Iterable[object]) -> None:
    with atomic(path) as scratch, scratch.open("w") as file:
        file.writelines(json.dumps(row) + "\n" for row in rows)


def folder_state(folder: Path) -> str | None:
    """Changes when a file in it does: a model's folder keeps its name when its weights are replaced."""
    if not folder.is_dir():
        return None
    files = {path.name: path.stat() for path in folder.iterdir() if path.is_file()}
    return digest({name: (state.st_size, state.st_mtime_ns) for name, state in files.items()})


def check_format(path: Path, record: Mapping[str, Any]) -> None:
    if record.get("format") not in range(1, FORMAT + 1):
        raise CaseError(f"{path} has format {record.get('format')!r}; this CASE reads up to {FORMAT}. Upgrade CASE.")


@contextmanager
def locked(lock_path: Path, name: Path) -> Iterator[None]:
    """Keep other runs from writing `name`. The system frees the lock when its holder dies."""
    lock_path.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(lock_path)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise CaseError(f"Another run is writing {name}. Wait for it, or choose another path.") from None
    try:
        yield
    finally:
        lock.release()


def differences(stored: Mapping[str, Any], wanted: Mapping[str, Any]) -> list[str]:
    """A file of an earlier format is held to the settings that it recorded."""
    recorded = stored.keys() if stored.get("format", FORMAT) < FORMAT else wanted.keys()
    return [
        f"  {key}: was {stored.get(key)!r}, now {value!r}"
        for key, value in json.loads(json.dumps(wanted)).items()
        if key in recorded and stored.get(key) != value
    ]


def check_same_settings(name: Path, stored: Mapping[str, Any], wanted: Mapping[str, Any]) -> None:
    """Refuse to reuse or replace `name` if it was made another way, and say what differs."""
    if found := differences(stored, wanted):
        cure = "Choose another path, or pass --overwrite to replace it."
        raise CaseError("\n".join([f"{name} was made with other settings:", *found, cure]))


def read_record(path: Path) -> dict[str, Any]:
    try:
        record = json.loads(path.read_bytes())
    except ValueError, RecursionError:
        record = None
    if not isinstance(record, dict) or "format" not in record:
        raise CaseError(f"{path} is damaged. Restore it, or run the command that wrote it again with --overwrite.")
    check_format(path, record)
    return record


def stored_settings(folder: Path, overwrite: bool = False) -> dict[str, Any]:
    try:
        return read_record(folder / SETTINGS) if (folder / SETTINGS).exists() else {}
    except CaseError:
        if overwrite:
            return {}
        raise


def format_1_settings(folder: Path, overwrite: bool) -> dict[str, Any]:
    """Those of a run of format 1 that is to be carried on. It keeps the defaults of its day."""
    stored = {} if overwrite else stored_settings(folder)
    return stored if stored.get("format") == 1 else {}


def claim(folder: Path, stage: str, settings: Mapping[str, Any], outputs: Sequence[str], overwrite: bool) -> None:
    """Make `folder` this run's own. `outputs` names what such a run writes there; nothing else is ever removed."""
    present, stored = (
        [folder / name for name in outputs if (folder / name).exists()],
        stored_settings(folder, overwrite),
    )
    if stored and stored["stage"] != stage:
        raise CaseError(f"{folder} belongs to another script. Choose another folder.")
    # The same code would make the same again, and a job that is restarted with --overwrite must not lose its work.
    if stored and not differences(stored, settings) and (not overwrite or stored.get("code") == code_fingerprint()):
        return
    if present and not overwrite:
        if not stored:
            raise CaseError(f"{present[0]} was not made by CASE. Choose another folder, or pass --overwrite.")
        check_same_settings(folder, stored, settings)
    for path in present:
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    write_json(folder / SETTINGS, {"format": FORMAT, "stage": stage, "code": code_fingerprint(), **settings})


class Journal:
    """Finished pieces of work, appended as they come: one JSON Lines file for each process, read back as one."""

    def __init__(self, folder: Path, writer: int) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        self.path = folder / f"{writer}.jsonl"
        if self.path.exists():  # a killed run may have left half a line
            os.truncate(self.path, self.path.read_bytes().rfind(b"\n") + 1)

    def add(self, key: str, value: object) -> None:
        with self.path.open("a") as file:
            file.write(json.dumps([key, value]) + "\n")

    def read(self) -> Iterator[tuple[str, dict[str, Any]]]:
        """A damaged line is passed over, so its work is done again."""
        for path in sorted(self.folder.glob("*.jsonl")):
            for line in path.read_bytes().split(b"\n")[:-1]:
                with suppress(ValueError, RecursionError):
                    match json.loads(line):
                        case [str(key), dict(value)]:
                            yield key, value
