"""An evaluation as it is done without CASE."""

import copy
import os
import socket
import subprocess
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import httpx2
import torch
from torch import Tensor
from transformers import GenerationConfig, StaticCache

from bench.measure import Timing, timed
from bench.workload import Workload
from case.engines.contract import additive_mask
from case.engines.flat import flat_layout
from case.model.device import keep_freed_memory, pick_device
from case.model.loading import Checkpoint
from case.records import Branch, Tokens

GREEDY = {"do_sample": False, "eos_token_id": None, "pad_token_id": 0}


@dataclass(frozen=True)
class Job:
    prompts: list[Tokens]
    lengths: list[int]  # the tokens to write after each
    branches: list[Branch]
    shared: int  # the leading tokens that a peer may cache

    @property
    def warm_up(self) -> Job:
        return replace(self, prompts=self.prompts[:1], lengths=[4], branches=self.branches[:1])


def best_settings() -> None:
    """For a peer's process on a CPU. By default each step copies every key for each head that shares it, and pays
    for that copy's pages anew."""
    if pick_device().type == "cpu":
        os.environ["TRANSFORMERS_SDPA_FORCE_GQA"] = "1"
        keep_freed_memory(over_32_mb_too=True)


def _loaded(load: Workload) -> Any:
    best_settings()
    return Checkpoint(load.model).load(load.dtype, load.four_bit)


def _after_warm_up(run: Callable[[Job], object], job: Job, tokens: int) -> Timing:
    run(job.warm_up)
    return timed(lambda: run(job), tokens)


def padded(net: Any, sequences: Sequence[Tokens], shared: int) -> tuple[Tensor, Tensor]:
    """(ids, which of them are real), padded just after the shared tokens."""
    width = max(map(len, sequences))
    ids = torch.tensor([[*s[:shared], *[-1] * (width - len(s)), *s[shared:]] for s in sequences], device=net.device)
    return ids.clamp(min=0), ids >= 0


def prefix_cache(net: Any, prefix: Tokens) -> Callable[[int], dict[str, Any]]:
    """Gives the keyword that hands a batch of so many rows its copy of the prefix."""
    if not prefix:
        return lambda _: {}
    cache = net(torch.tensor([prefix], device=net.device), use_cache=True, logits_to_keep=1).cache

    def copies(rows: int) -> dict[str, Any]:
        copied = copy.deepcopy(cache)
        copied.batch_repeat_interleave(rows)
        return {"cache": copied}

    return copies


@torch.no_grad()
def generate(load: Workload, job: Job, rows: int) -> Timing:
    net = _loaded(load)

    def run(job: Job) -> None:
        cached = prefix_cache(net, job.prompts[0][: job.shared])
        ordered = sorted(zip(job.prompts, job.lengths, strict=True), key=lambda pair: len(pair[0]))
        for at in range(0, len(ordered), rows):
            prompts, lengths = zip(*ordered[at : at + rows], strict=True)
            ids, real = padded(net, prompts, job.shared)
            net.generate(ids, attention_mask=real.long(), **GREEDY, max_new_tokens=max(lengths), **cached(len(ids)))

    return _after_warm_up(run, job, sum(job.lengths))


@torch.no_grad()
def compiled(load: Workload, job: Job) -> Timing:
    """One batch over a static cache, with which `generate` compiles its step on a GPU. Compiling is not timed."""
    net = _loaded(load)
    ids, real = padded(net, job.prompts, job.shared)
    cache = StaticCache(net.config, ids.shape[1] + max(job.lengths))
    prefix = net(ids[:1, : job.shared], use_cache=True, logits_to_keep=1).cache
    for at, layer in enumerate(prefix.layers):
        cache.update(*(part.expand(len(ids), -1, -1, -1) for part in (layer.keys, layer.values)), at)

    def run(job: Job) -> None:
        cache.crop(job.shared - int(cache.get_seq_length()))
        net.generate(ids, attention_mask=real.long(), **GREEDY, max_new_tokens=max(job.lengths), cache=cache)

    return _after_warm_up(run, job, sum(job.lengths))


@torch.no_grad()
def probe(load: Workload, job: Job, tokens: int) -> Timing:
    """Flat forward passes, sorted by length, with logits at the last position only."""
    net = _loaded(load)

    def run(job: Job) -> None:
        cached, waiting = (
            prefix_cache(net, job.prompts[0][: job.shared]),
            sorted(job.branches, key=lambda b: len(b.tokens), reverse=True),
        )
        while waiting:
            rows = max(1, tokens // (len(waiting[0].tokens) - job.shared))
            batch, waiting = waiting[:rows], waiting[rows:]
            layouts = [flat_layout(branch) for branch in batch]
            ids, _ = padded(
                net,
                [tuple(b.tokens[at] for at in where) for b, (where, _) in zip(batch, layouts, strict=True)],
                job.shared,
            )
            positions = padded(net, [tuple(where) for where, _ in layouts], job.shared)[0]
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

    net = _loaded(load)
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


def llama_cpp(gguf: str, job: Job, slots: int) -> Timing:
    """Through its server, which batches continuously and keeps each slot's prefix. The peak is not its own."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    context = slots * (max(map(len, job.prompts)) + max(job.lengths) + 8)
    flags = [
        "-m",
        gguf,
        "--port",
        port,
        "--parallel",
        slots,
        "--ctx-size",
        context,
        "--threads",
        torch.get_num_threads(),
    ]
    server = subprocess.Popen(["llama-server", *map(str, flags)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    client = httpx2.Client(base_url=f"http://127.0.0.1:{port}", timeout=None, trust_env=False)

    def write(prompt: Tokens, length: int) -> None:
        body = {"prompt": prompt, "n_predict": length, "temperature": 0, "ignore_eos": True, "cache_prompt": True}
        if (written := client.post("/completion", json=body).json().get("tokens_predicted")) != length:
            raise RuntimeError(f"llama.cpp wrote {written} tokens instead of {length}")

    def run(job: Job) -> None:
        with ThreadPoolExecutor(slots) as pool:
            list(pool.map(write, job.prompts, job.lengths))

    try:
        while server.poll() is None:
            with suppress(httpx2.TransportError):
                if client.get("/health").is_success:
                    break
            time.sleep(0.2)
        return _after_warm_up(run, job, sum(job.lengths))
    finally:
        server.kill()
