"""One process, or several under torchrun."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, redirect_stdout
from dataclasses import dataclass
from datetime import timedelta
from io import StringIO
from pathlib import Path
from typing import Any

import torch.distributed as dist
from torch import Tensor

from case import store
from case.model.device import pick_device
from case.records import CaseError


@dataclass(frozen=True)
class World:
    rank: int = 0
    size: int = 1

    def share[T](self, items: Sequence[T]) -> Sequence[T]:
        return items[self.rank :: self.size]

    def add_up(self, tensor: Tensor) -> Tensor:
        if self.size > 1:
            dist.all_reduce(tensor)
        return tensor

    def first[T](self, work: Callable[[], T]) -> T:
        """Once all processes are here, run `work` on the first, and give its result or its refusal to all."""
        if self.size == 1:
            return work()
        dist.barrier()
        outcome: list[Any] = [None]
        if self.rank == 0:
            try:
                outcome = [work()]
            except CaseError as error:
                outcome = [error]
        dist.broadcast_object_list(outcome)
        if isinstance(outcome[0], CaseError):
            raise outcome[0]
        return outcome[0]

    @contextmanager
    def owning(
        self, folder: Path, stage: str, settings: Mapping[str, Any], outputs: Sequence[str], overwrite: bool
    ) -> Iterator[None]:
        with ExitStack() as stack:

            def take() -> None:
                stack.enter_context(store.locked(folder / ".lock", folder))
                store.claim(folder, stage, settings, outputs, overwrite)

            self.first(take)
            yield


@contextmanager
def joined() -> Iterator[World]:
    """Join torchrun's other processes, if there are any. Only the first one prints."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield World()
        return
    backend = "cpu:gloo,cuda:nccl" if pick_device().type == "cuda" else "gloo"
    dist.init_process_group(backend, timeout=timedelta(hours=24))  # one process may wait out another's whole share
    with ExitStack() as stack:
        stack.callback(dist.destroy_process_group)
        if dist.get_rank():
            stack.enter_context(redirect_stdout(StringIO()))
        yield World(dist.get_rank(), dist.get_world_size())
