"""A recipe or a probe is one file in its folder, and is found by being there."""

from functools import cache
from importlib import import_module
from pkgutil import iter_modules
from types import ModuleType
from typing import Any


@cache
def plugins(folder: str) -> dict[str, ModuleType]:
    package = import_module(f"case.{folder}")
    names = (module.name for module in iter_modules(package.__path__) if not module.name.startswith("_"))
    return {name: import_module(f"case.{folder}.{name}") for name in names}


def declared(name: str) -> dict[str, Any]:
    """All the probes' dicts of that name, as one."""
    return {key: value for probe in plugins("probes").values() for key, value in getattr(probe, name, {}).items()}
