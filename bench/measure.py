"""Timing a contender so that its peak memory is its own."""

import gc
import multiprocessing
import os
import resource
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

_processes = multiprocessing.get_context("spawn")  # a forked process cannot use CUDA


@dataclass(frozen=True)
class Timing:
    seconds: float
    gigabytes: float  # the peak: reserved on a GPU, resident on a CPU
    tokens: int = 0  # those that went through the model
    operations: float = 0  # in the decoder's linear layers


def isolated[T](work: Callable[..., T], *arguments: Any) -> T:
    with ProcessPoolExecutor(1, _processes) as pool:
        return pool.submit(work, *arguments).result()


class Worker:
    """One process for contender after contender, which spares the imports. Only a GPU's peak memory can be reset."""

    pool: ProcessPoolExecutor | None = None

    def __call__[T](self, work: Callable[..., T], *arguments: Any) -> T:
        self.pool = self.pool or ProcessPoolExecutor(1, _processes)
        try:
            return self.pool.submit(_afresh, work, *arguments).result()
        except Exception:
            self.close()  # after some faults, every CUDA call of that process fails
            raise

    def close(self) -> None:
        """Frees all that it holds of the card. The next call starts another process."""
        if self.pool:
            self.pool.shutdown()
            self.pool = None


def _afresh(work: Callable[..., Any], *arguments: Any) -> Any:
    torch.compiler.reset()
    gc.collect()
    if torch.cuda.is_available():
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
    with redirect_stdout(None):
        return work(*arguments)


def now() -> float:
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter()


def peak_gigabytes() -> float:
    if torch.cuda.is_available():
        return torch.cuda.max_memory_reserved() / 1e9
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def timed(work: Callable[[], object], tokens: int = 0, operations: float = 0) -> Timing:
    start = now()
    work()
    return Timing(now() - start, peak_gigabytes(), tokens, operations)


def quietly(work: Callable[[], object]) -> Timing:
    with open(os.devnull, "w") as nowhere, redirect_stdout(nowhere), redirect_stderr(nowhere):
        return timed(work)


def forward_operations(net: Any, tokens: int) -> float:
    layers = (layer for name, layer in net.get_decoder().named_modules() if name.endswith("_proj"))
    return 2 * tokens * sum(layer.in_features * layer.out_features for layer in layers)


def machine(dtype: str) -> tuple[str, float]:
    """The device's name, and the best rate of large matrix products on it, in operations a second."""
    from case.model.device import pick_device, pick_dtype

    device = pick_device()
    precision, rates = pick_dtype(dtype, device), []
    for size in (4096, 8192) if device.type == "cuda" else (1024, 2048):
        matrix = torch.randn(size, size, device=device, dtype=precision)
        rates += [2 * size**3 / timed(partial(torch.mm, matrix, matrix.T)).seconds for _ in range(20)]
    name = torch.cuda.get_device_name() if device.type == "cuda" else f"CPU, {torch.get_num_threads()} threads"
    return f"{name}, {precision}", max(rates)


class Table:
    """Prints each contender's line as it finishes."""

    def __init__(self, dtype: str) -> None:
        name, self.rate = isolated(machine, dtype)
        print(f"{name}: matrix products reach {self.rate / 1e12:.2f} TFLOP/s", flush=True)

    def show(self, name: str, timing: Timing) -> Timing:
        line = f"{name:46} {timing.seconds:8.2f} s {timing.gigabytes:6.2f} GB"
        if timing.tokens:
            line += f" {timing.tokens / timing.seconds:8,.0f} tokens/s"
        if timing.operations:
            line += f" {timing.operations / timing.seconds / self.rate:4.0%} of that rate"
        print(line, flush=True)
        return timing

    def peer(self, name: str, work: Callable[..., Timing], *arguments: Any) -> list[Timing]:
        """A setting that does not fit in memory drops out of the race."""
        try:
            return [self.show(name, isolated(work, *arguments))]
        except torch.OutOfMemoryError:
            print(f"{name:46} ran out of memory", flush=True)
            return []


def fastest(timings: list[Timing]) -> Timing:
    return min(timings, key=lambda timing: timing.seconds)
