"""An evaluation as it is done without CASE."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from transformers import GenerationConfig

from bench.measure import Timing, timed
from bench.workload import Workload
from case.engines.contract import additive_mask
from case.engines.flat import flat_layout
from case.model.loading import Checkpoint
from case.records import Branch, Tokens


@dataclass(frozen=True)
class Job:
    prompts: list[Tokens]
    lengths: list[int]  # the tokens to write after each
    branches: list[Branch]
    shared: int  # the leading tokens that a peer may cache

    @property
    def warm_up(self) -> Job:
        return replace(self, prompts=self.prompts[:1], lengths=[4], branches=self.branches[:1])


def _after_warm_up(run: Callable[[Job], object], job: Job, tokens: int) -> Timing:
    run(job.warm_up)
    return timed(lambda: run(job), tokens)


def _padded(net: Any, sequences: Sequence[Tokens], shared: int) -> tuple[Tensor, Tensor]:
    """(ids, which of them are real), padded just after the shared tokens."""
    width = max(map(len, sequences))
    ids = torch.tensor([[*s[:shared], *[-1] * (width - len(s)), *s[shared:]] for s in sequences], device=net.device)
    return ids.clamp(min=0), ids >= 0


def _prefix_cache(net: Any, job: Job) -> Callable[[int], dict[str, Any]]:
    """Gives the keyword that hands a batch of so many rows its copy of the prefix."""
    if not job.shared:
        return lambda _: {}
    cache = net(torch.tensor([job.prompts[0][: job.shared]], device=net.device), use_cache=True, logits_to_keep=1).cache

    def copies(rows: int) -> dict[str, Any]:
        copied = copy.deepcopy(cache)
        copied.batch_repeat_interleave(rows)
        return {"cache": copied}

    return copies


@torch.no_grad()
def generate(load: Workload, job: Job, rows: int) -> Timing:
    net = Checkpoint(load.model).load(load.dtype, load.four_bit)

    def run(job: Job) -> None:
        cached = _prefix_cache(net, job)
        ordered = sorted(zip(job.prompts, job.lengths, strict=True), key=lambda pair: len(pair[0]))
        for at in range(0, len(ordered), rows):
            prompts, lengths = zip(*ordered[at : at + rows], strict=True)
            ids, real = _padded(net, prompts, job.shared)
            options = {"do_sample": False, "eos_token_id": None, "pad_token_id": 0, "max_new_tokens": max(lengths)}
            net.generate(ids, attention_mask=real.long(), **options, **cached(len(ids)))

    return _after_warm_up(run, job, sum(job.lengths))


@torch.no_grad()
def probe(load: Workload, job: Job, tokens: int) -> Timing:
    """Flat forward passes, sorted by length, with logits at the last position only."""
    net = Checkpoint(load.model).load(load.dtype, load.four_bit)

    def run(job: Job) -> None:
        cached, waiting = _prefix_cache(net, job), sorted(job.branches, key=lambda b: len(b.tokens), reverse=True)
        while waiting:
            rows = max(1, tokens // (len(waiting[0].tokens) - job.shared))
            batch, waiting = waiting[:rows], waiting[rows:]
            layouts = [flat_layout(branch) for branch in batch]
            ids, _ = _padded(
                net,
                [tuple(b.tokens[at] for at in where) for b, (where, _) in zip(batch, layouts, strict=True)],
                job.shared,
            )
            positions = _padded(net, [tuple(where) for where, _ in layouts], job.shared)[0]
            allowed = torch.zeros(len(batch), ids.shape[1], ids.shape[1], dtype=torch.bool, device=net.device)
            allowed[:, :, : job.shared] = True
            for row, (where, own) in enumerate(layouts):
                first = job.shared + ids.shape[1] - len(where)
                allowed[row, first:, first:] = own[job.shared :, job.shared :]
            net(
                input_ids=ids[:, job.shared :],
                position_ids=positions[:, job.shared :],
                attention_mask=additive_mask(allowed[:, None, job.shared :], net.dtype),
                use_cache=bool(job.shared),
                logits_to_keep=1,
                **cached(len(ids)),
            ).logits.argmax(-1).tolist()

    return _after_warm_up(run, job, sum(len(branch.tokens) - job.shared for branch in job.branches))


def generate_batch(load: Workload, job: Job) -> Timing:
    """Through the manager behind `generate_batch`, which takes a length for each prompt."""
    from transformers import ContinuousBatchingConfig

    net = Checkpoint(load.model).load(load.dtype, load.four_bit)
    greedy = GenerationConfig(do_sample=False, eos_token_id=-1, pad_token_id=0, max_new_tokens=max(job.lengths))
    # On a CPU its default is to take most of the machine's memory, which is slower.
    room = ContinuousBatchingConfig(max_memory_percent=0.8 if net.device.type == "cuda" else 0.2)
    with net.continuous_batching_context_manager(greedy, continuous_batching_config=room) as manager:

        def run(job: Job) -> None:
            for prompt, length in zip(job.prompts, job.lengths, strict=True):
                manager.add_request(list(prompt), max_new_tokens=length)
            written = sum(len(manager.get_result().generated_tokens) for _ in job.prompts)
            if written != sum(job.lengths):
                raise RuntimeError(f"generate_batch wrote {written} tokens instead of {sum(job.lengths)}")

        return _after_warm_up(run, job, sum(job.lengths))


def vllm(load: Workload, job: Job) -> Timing:
    from vllm import LLM, SamplingParams

    server = LLM(load.model, dtype=load.dtype, max_model_len=max(map(len, job.prompts)) + max(job.lengths))

    def run(job: Job) -> None:
        settings = [SamplingParams(temperature=0, max_tokens=length, ignore_eos=True) for length in job.lengths]
        server.generate([{"prompt_token_ids": list(prompt)} for prompt in job.prompts], settings, use_tqdm=False)

    return _after_warm_up(run, job, sum(job.lengths))
