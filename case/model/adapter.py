"""LoRA adapters: a standard PEFT folder, plus a record of how it was trained."""

import hashlib
import json
import tempfile
import warnings
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from peft import LoraConfig, PeftConfig, get_peft_model, get_peft_model_state_dict, set_peft_model_state_dict

from case import store
from case.encoding import Encoder
from case.model.fingerprints import sampled
from case.model.loading import Checkpoint, import_bitsandbytes
from case.records import CaseError, digest

CONFIG, WEIGHTS, RECORD = "adapter_config.json", "adapter_model.safetensors", "training.json"


def lora_settings(rank: int) -> dict[str, Any]:
    return {"r": rank, "lora_alpha": 2 * rank, "target_modules": "all-linear", "lora_dropout": 0.0}


def add_lora(net: Any, rank: int, seed: int) -> Any:
    """Put new LoRA layers into `net`, and return the PEFT wrapper that `save_adapter` takes."""
    import_bitsandbytes()
    torch.manual_seed(seed)
    return get_peft_model(net, LoraConfig(**lora_settings(rank), task_type="CAUSAL_LM"))


def save_adapter(wrapper: Any, folder: Path, record: dict[str, Any]) -> None:
    weights = get_peft_model_state_dict(wrapper, save_embedding_layers=False)
    store.write_bytes(folder / WEIGHTS, safetensors.torch.save(weights, {"format": "pt"}))
    with tempfile.TemporaryDirectory() as scratch:
        wrapper.peft_config["default"].save_pretrained(scratch)
        store.write_bytes(folder / CONFIG, Path(scratch, CONFIG).read_bytes())
    record = {"format": store.FORMAT, **record, "checksum": Adapter(folder, {}).checksum}
    store.write_json(folder / RECORD, record)  # last: it marks the adapter as finished


@dataclass(frozen=True)
class Adapter:
    folder: Path
    record: dict[str, Any]  # empty for an adapter that another tool trained

    @classmethod
    def open(cls, folder: Path) -> Adapter:
        ours = (folder / RECORD).exists()
        if (
            not ours
            and (folder / store.SETTINGS).exists()
            and store.read_record(folder / store.SETTINGS)["stage"] == "train"
        ):
            raise CaseError(f"The training in {folder} has not finished. Run its CASE_train.py command again.")
        for name in (CONFIG, WEIGHTS):
            if not (folder / name).is_file():
                raise CaseError(
                    f"There is no adapter at {folder}: {name} is missing. Give CASE_train.py's --output_dir."
                )
        found = cls(folder, store.read_record(folder / RECORD) if ours else {})
        if damage := found._damage():
            cure = "Copy it again, or run its CASE_train.py command again."
            raise CaseError(f"The adapter {folder} is damaged ({damage}). {cure}")
        return found

    def _damage(self) -> str | None:
        if "checksum" in self.record and self.record["checksum"] != self.checksum:
            return "its weights are not those that training wrote"
        try:
            PeftConfig.from_pretrained(str(self.folder))
            weights = safetensors.torch.load_file(self.folder / WEIGHTS)
        except (ValueError, RecursionError, safetensors.SafetensorError) as error:
            return str(error)
        if self.format_1 and any(tensor.any() for name, tensor in weights.items() if "lora_B" in name):
            # It has no checksum, but training leaves no run of zeros.
            zeros = torch.cat([tensor.flatten() == 0 for tensor in weights.values()])
            return "some of its weights are zeroed" if zeros.unfold(0, 16, 8).all(1).any() else None
        return None

    @property
    def format_1(self) -> bool:
        return self.record.get("format") == 1

    @property
    def split_cue(self) -> bool:
        return self.format_1 or bool(self.record.get("settings", {}).get("split_cue"))

    @property
    def template(self) -> str | None:
        """The chat template that another tool trained it with, and saved beside it."""
        if self.record:
            return None
        if (path := self.folder / "chat_template.jinja").is_file():
            return path.read_text("utf-8")
        path = self.folder / "tokenizer_config.json"
        found = json.loads(path.read_bytes()).get("chat_template") if path.is_file() else None
        return next(one["template"] for one in found if one["name"] == "default") if isinstance(found, list) else found

    @property
    def trained_on(self) -> list[str]:
        return self.record.get("trained_on", [])

    @property
    def thinking(self) -> bool:
        return bool(self.record) and self.record["settings"]["thinking"]

    @cached_property
    def checksum(self) -> str:
        with (self.folder / WEIGHTS).open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    def identity(self, format_1: object = False) -> str:
        """Its config counts too, since that scales the weights."""
        if format_1:
            return sampled([self.folder / WEIGHTS])
        config = json.loads((self.folder / CONFIG).read_bytes())
        return digest(
            self.checksum,
            {key: sorted(value, key=str) if isinstance(value, list) else value for key, value in config.items()},
        )

    def check_template(self, encoder: Encoder) -> None:
        if self.record and self.record["settings"]["template"] not in encoder.fingerprints:
            reason = "without --thinking" if encoder.thinking != self.thinking else "with another chat template"
            raise CaseError(f"The adapter {self.folder} was trained {reason}. Use it as it was trained.")

    def read(self, checkpoint: Checkpoint) -> tuple[Any, dict[str, torch.Tensor]]:
        """Its config and weights, if it was trained on this model."""
        config, weights = (
            PeftConfig.from_pretrained(str(self.folder)),
            safetensors.torch.load_file(self.folder / WEIGHTS),
        )
        base = config.base_model_name_or_path or "an unnamed model"
        if self.record:
            same = self.record["settings"]["model"] == checkpoint.identity(self.format_1)
        else:
            same = Path(base).name == Path(checkpoint.name).name
        if not same:
            raise CaseError(
                f"The adapter {self.folder} was trained on another base model ({base}), not on these weights of "
                f"{checkpoint.name}. Give that model as --model_path."
            )
        return config, weights

    def copy_into(self, wrapper: Any, checkpoint: Checkpoint) -> None:
        config, weights = self.read(checkpoint)
        if config.r != wrapper.peft_config["default"].r:
            raise CaseError(f"The adapter {self.folder} has rank {config.r}. Give that as --lora_rank.")
        wanted = get_peft_model_state_dict(wrapper, save_embedding_layers=False)
        # With LoRA on the embeddings or the output layer, PEFT saves those layers' own weights too.
        known = wanted | {name: w for name, w in wrapper.state_dict().items() if name in weights}
        if {name: w.shape for name, w in known.items()} != {name: w.shape for name, w in weights.items()}:
            raise CaseError(f"The weights in {self.folder} do not match the layers of {checkpoint.name}.")
        set_peft_model_state_dict(wrapper, weights)

    def attach(self, net: Any, checkpoint: Checkpoint) -> None:
        config, _ = self.read(checkpoint)
        config.inference_mode = True
        import_bitsandbytes()
        with warnings.catch_warnings(action="ignore"):  # about the base's path, which may have moved
            wrapper = get_peft_model(net, config)
        self.copy_into(wrapper, checkpoint)
        for name, weight in net.named_parameters():
            if "lora_" in name:
                weight.data = weight.data.to(net.get_input_embeddings().weight.dtype)
        net.requires_grad_(False).eval()
