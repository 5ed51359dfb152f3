"""Loading a model, its tokenizer and an adapter, with errors that name the cause."""

import json
import logging
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
import transformers
from huggingface_hub import snapshot_download
from safetensors import SafetensorError
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, BitsAndBytesConfig, GenerationConfig
from transformers.utils import cached_file

from case.encoding import Encoder
from case.model.device import describe_device, pick_device, pick_dtype
from case.model.fingerprints import Fingerprints, fingerprints, sampled
from case.records import CaseError, digest


@dataclass(frozen=True)
class Checkpoint:
    """A model by its name. All but `load` and `fingerprints` needs only its small files, so mistakes show early."""

    name: str

    def _get(self, loader: Any, source: str | None = None, **options: Any) -> Any:
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        path = Path(self.name)
        if not (path / "config.json").is_file() and (path.exists() or path.parts[:1] in (("models",), ("/",))):
            raise CaseError(f"There is no model at {self.name}: it needs a folder with config.json, or a hub id.")
        try:
            return loader.from_pretrained(source or self.name, **options)
        except (OSError, ValueError, SafetensorError) as error:
            cure = "Check the path or hub id. For a gated model, accept its licence on the hub and run `hf auth login`."
            raise CaseError(f"Cannot load the model {self.name}: {str(error).splitlines()[0]}\n{cure}") from None

    @cached_property
    def config(self) -> Any:
        config = self._get(AutoConfig, trust_remote_code=False)
        kinds = set(getattr(config, "layer_types", None) or ())
        window = getattr(config, "sliding_window", None)
        if not hasattr(config, "num_key_value_heads") or not hasattr(config, "max_position_embeddings"):
            raise CaseError(f"{self.name} is a {config.model_type} model; CASE needs a Llama-like text decoder.")
        if kinds - {"full_attention"} or (not kinds and window and window < config.max_position_embeddings):
            raise CaseError(f"{self.name} has sliding-window or recurrent layers, which CASE does not support.")
        if (getattr(config, "rope_parameters", None) or {}).get("rope_type") == "longrope":
            raise CaseError(f"{self.name} uses LongRoPE, under which sequences cannot share states.")
        return config

    @property
    def context(self) -> int:
        return self.config.max_position_embeddings

    @property
    def _folder(self) -> Path:
        return Path(cached_file(self.name, "config.json")).parent

    def encoder(self, thinking: bool = False, split_cue: bool = False, template: str | None = None) -> Encoder:
        stops = self.config.eos_token_id
        if cached_file(self.name, "generation_config.json", _raise_exceptions_for_missing_entries=False):
            stops = self._get(GenerationConfig).eos_token_id
        tokenizer = self._get(AutoTokenizer)
        tokenizer.chat_template = template or tokenizer.chat_template
        return Encoder(tokenizer, thinking, stops if isinstance(stops, list) else [stops], split_cue)

    def load(self, dtype: str = "auto", four_bit: bool = False) -> Any:
        device = pick_device()
        precision = pick_dtype(dtype, device)
        print(describe_device(device, precision))
        options = (
            {"quantization_config": nf4(precision)}
            if four_bit and not hasattr(self.config, "quantization_config")
            else {}
        )
        if hasattr(self.config, "quantization_config"):
            import_bitsandbytes()
        with self._without_adapter() as source:
            net, report = self._get(
                AutoModelForCausalLM,
                source,
                config=self.config,
                dtype=precision,
                device_map={"": device},
                use_safetensors=True,
                use_kernels=False,  # else transformers swaps in code from the hub at each train() and eval()
                output_loading_info=True,
                **options,
            )
        net.name_or_path = net.config._name_or_path = self.name
        if report["missing_keys"]:
            raise CaseError(f"The weights of {self.name} lack {min(report['missing_keys'])}. Download the model again.")
        for layer in net.modules():
            # Left on, one forward pass in eval mode repacks 4-bit weights, and later gradients are silently zero.
            if hasattr(layer, "support_avx512bf16_for_cpu"):
                layer.support_avx512bf16_for_cpu = False
        net.generation_config = GenerationConfig()
        return net.requires_grad_(False).eval()

    @contextmanager
    def _without_adapter(self) -> Iterator[str]:
        """transformers would apply any adapter that lies among a model's files."""
        if not cached_file(self.name, "adapter_config.json", _raise_exceptions_for_missing_entries=False):
            yield self.name
            return
        folder = self._folder if Path(self.name).is_dir() else Path(snapshot_download(self.name))
        with TemporaryDirectory() as links:
            for path in (path for path in folder.iterdir() if not path.name.startswith("adapter_")):
                Path(links, path.name).symlink_to(path.resolve())
            yield links

    @cached_property
    def fingerprints(self) -> Fingerprints:
        """Of the files that `load` has read."""
        names = (
            getattr(self.config, "transformers_weights", None),
            "model.safetensors",
            "model.safetensors.index.json",
        )
        path = next(self._folder / name for name in names if name and (self._folder / name).exists())
        shards = json.loads(path.read_bytes())["weight_map"].values() if path.suffix == ".json" else [path.name]
        return fingerprints({self._folder / shard for shard in shards})

    def identity(self, format_1: object = False) -> str:
        return sampled(self._folder.glob("model*.safetensors")) if format_1 else self.fingerprints.rounded

    @property
    def saved_in_4_bits(self) -> bool:
        saved = getattr(self.config, "quantization_config", None) or {}
        saved = saved if isinstance(saved, dict) else saved.to_dict()
        return bool(saved.get("load_in_4bit") or saved.get("bits") == 4 or "fp4" in str(saved.get("quant_method")))

    @property
    def architecture(self) -> str:
        return digest((self._folder / "config.json").read_text("utf-8"))


def import_bitsandbytes() -> None:
    """Call this before peft or transformers import it. On some CPUs it would fetch a kernel from the hub and run it,
    or warn that it could not, and CASE never uses that kernel."""
    if "bitsandbytes" in sys.modules or not find_spec("bitsandbytes"):
        return
    logging.getLogger("bitsandbytes").setLevel(logging.ERROR)
    kernels = sys.modules.get("kernels")
    sys.modules["kernels"] = None  # type: ignore[assignment]
    try:
        import_module("bitsandbytes")
    finally:
        del sys.modules["kernels"]
        sys.modules.update({"kernels": kernels} if kernels else {})


def nf4(dtype: torch.dtype) -> Any:
    import_bitsandbytes()
    warnings.filterwarnings("ignore", module="bitsandbytes")
    return BitsAndBytesConfig(
        load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_compute_dtype=dtype, bnb_4bit_use_double_quant=True
    )
