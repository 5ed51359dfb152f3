"""A model and its adapter, as the driver asks them."""

import gc
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from case.config import AnsweringConfig, ModelConfig
from case.engines.contract import Engine
from case.engines.selfcheck import choose_engine
from case.evaluation.chains import END, has_ended
from case.evaluation.requests import Choice, Read, Write
from case.model.adapter import Adapter
from case.model.device import pick_device
from case.model.loading import Checkpoint
from case.provenance import code_fingerprint
from case.records import Prompt, digest


class Answerer:
    """All is checked as far as it can be before the weights are read, which `engine` does."""

    def __init__(
        self, model: ModelConfig, answering: AnsweringConfig, adapter_path: Path | None, split_cue: bool = False
    ) -> None:
        self.batch_size = answering.batch_size
        self.checkpoint = Checkpoint(model.model_path)
        self.adapter = Adapter.open(adapter_path) if adapter_path else None
        self.model = replace(model, use_4bit=model.use_4bit or self.checkpoint.saved_in_4_bits)
        if adapter := self.adapter:  # it is asked as it was trained
            self.encoder = self.checkpoint.encoder(
                model.thinking or adapter.thinking,
                split_cue or adapter.split_cue,
                None if adapter.record else adapter.folder,
            )
            adapter.check_template(self.encoder)
        else:
            self.encoder = self.checkpoint.encoder(model.thinking, split_cue)
        self.max_new_tokens = answering.max_new_tokens or (4096 if self.encoder.thinking else 512)
        self.rival: Answerer | None = None  # another one, which must leave the device while this one is on it

    @cached_property
    def engine(self) -> Engine:
        if self.rival and vars(self.rival).pop("engine", None):
            gc.collect()
        net = self.checkpoint.load(self.model.dtype, self.model.use_4bit)
        if self.adapter:
            self.adapter.attach(net, self.checkpoint, len(self.encoder.tokenizer))
        engine = choose_engine(self.model.engine, net, self.encoder)
        self.model = replace(self.model, engine=engine.name, dtype=str(engine.dtype).removeprefix("torch."))
        return engine

    @cached_property
    def _keys(self) -> dict[type, str]:
        """`model` must already name the engine and the dtype that were chosen."""
        device = pick_device().type
        weights = (
            self.checkpoint.fingerprints.exact,
            self.checkpoint.architecture,
            self.adapter and self.adapter.identity(),
        )
        reading = digest(
            weights, self.model.dtype, self.model.use_4bit, self.model.engine, device, code_fingerprint("engines")
        )
        stops = sorted(map(str, self.encoder.stop_tokens))
        return {Read: reading, Write: digest(reading, self.max_new_tokens, stops, END.pattern)}

    def key(self, request: Read | Write) -> str:
        return self._keys[type(request)] + request.key

    def write(self, prompts: Sequence[Prompt]) -> Iterator[tuple[int, list[int]]]:
        return self.engine.write(
            prompts, self.max_new_tokens, lambda _, new: has_ended(self.encoder, new), self.batch_size
        )

    def read(self, groups: Sequence[Sequence[Read]]) -> list[Choice]:
        return self.engine.read(groups)
