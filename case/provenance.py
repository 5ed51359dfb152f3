"""Which code made a result."""

import platform
import subprocess
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

from case.records import digest


@cache
def code_fingerprint(part: str = "") -> str:
    """Changes with any edit to the package, or to that folder of it."""
    files = sorted(path for path in (Path(__file__).parent / part).rglob("*") if path.suffix in (".py", ".toml"))
    return digest([path.read_text("utf-8") for path in files])


def provenance() -> dict[str, Any]:
    versions = {"python": platform.python_version()}
    for package in ("case-faithfulness", "torch", "transformers", "peft", "bitsandbytes"):
        for found in metadata.distributions(name=package):
            versions.setdefault(package, found.version)
    return {"versions": versions, "git_commit": _commit(Path(__file__).parent.parent)}


def _commit(root: Path) -> str | None:
    if not (root / ".git").exists():  # an installed copy may lie inside someone else's repository
        return None
    command = ["git", "-C", str(root), "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    try:
        return subprocess.run(command, capture_output=True, text=True, check=False).stdout.strip() or None
    except FileNotFoundError:
        return None
