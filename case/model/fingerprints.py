"""Telling weights apart by their content, whatever their path or sharding."""

import hashlib
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import torch
from safetensors import safe_open
from xxhash import xxh3_128_hexdigest

from case.records import digest


class Fingerprints(NamedTuple):
    exact: str
    rounded: str  # to bfloat16, so that a copy of a model in another dtype still takes its adapters


def fingerprints(files: Iterable[Path]) -> Fingerprints:
    def of(tensor: torch.Tensor) -> str:
        return xxh3_128_hexdigest(tensor.reshape(-1).view(torch.uint8).numpy().data)

    exact, rounded = {}, {}
    for path in files:
        with safe_open(path, "pt") as file:
            for name in file.keys():  # noqa: SIM118 (not a dict)
                tensor = file.get_tensor(name)
                exact[name] = of(tensor)
                rounded[name] = of(tensor.bfloat16()) if tensor.dtype in (torch.float32, torch.float16) else exact[name]
    return Fingerprints(digest(exact), digest(rounded))


def sampled(files: Iterable[Path]) -> str:
    """All that format 1 recorded: a hash of the first rows of every tensor."""
    samples = {}
    for path in files:
        with safe_open(path, "pt") as file:
            for name in file.keys():  # noqa: SIM118
                tensor = file.get_slice(name)
                sample = (tensor[:4] if tensor.get_shape() else file.get_tensor(name)).bfloat16().float()
                samples[name] = hashlib.sha256(sample.numpy().tobytes()).hexdigest()
    return digest(samples)
