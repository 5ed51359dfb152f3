"""LoRA adapters: a standard PEFT folder, plus a record of how it was trained."""

import json
import tempfile
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from peft import LoraConfig, PeftConfig, get_peft_model, get_peft_model_state_dict, set_peft_model_state_dict

from case import store
from case.encoding import Encoder
from case.model.loading import Checkpoint, import_bitsandbytes, weights_fingerprint
from case.records import CaseError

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
    store.write_json(folder / RECORD, {"format": store.FORMAT, **record})  # last: it marks the adapter as finished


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
        return cls(folder, store.read_record(folder / RECORD) if ours else {})

    @property
    def trained_on(self) -> list[str]:
        return self.record.get("trained_on", [])

    @property
    def thinking(self) -> bool:
        return bool(self.record) and self.record["settings"]["thinking"]

    @property
    def fingerprint(self) -> str:
        return weights_fingerprint([self.folder / WEIGHTS])

    def check_template(self, encoder: Encoder) -> None:
        if self.record and self.record["settings"]["template"] != encoder.fingerprint:
            reason = "without --thinking" if encoder.thinking != self.thinking else "with another chat template"
            raise CaseError(f"The adapter {self.folder} was trained {reason}. Use it as it was trained.")

    def read(self, checkpoint: Checkpoint) -> tuple[Any, dict[str, torch.Tensor]]:
        """Its config and weights, if it is whole and was trained on this model."""
        try:
            config = PeftConfig.from_pretrained(str(self.folder))
            weights = safetensors.torch.load_file(self.folder / WEIGHTS)
        except (ValueError, json.JSONDecodeError, safetensors.SafetensorError) as error:
            raise CaseError(f"The adapter {self.folder} is damaged ({error}). Copy or train it again.") from None
        base = config.base_model_name_or_path or "an unnamed model"
        if self.record:
            same = self.record["settings"]["model"] == checkpoint.fingerprint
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
        if {name: w.shape for name, w in wanted.items()} != {name: w.shape for name, w in weights.items()}:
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
