"""Loading a model, its tokenizer and an adapter, with errors that name the cause."""

import json
import logging
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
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
from transformers.modeling_layers import GradientCheckpointingLayer
from transformers.utils import cached_file

from case.encoding import Encoder
from case.model.device import describe_device, pick_device, pick_dtype
from case.model.fingerprints import Fingerprints, fingerprints, sampled
from case.model.places import check_model
from case.records import CaseError, digest


@dataclass(frozen=True)
class Checkpoint:
    """A model by its name. All but `load` and `fingerprints` needs only its small files, so mistakes show early."""

    name: str

    def _get(self, loader: Any, source: str | None = None, **options: Any) -> Any:
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        check_model(self.name)
        try:
            return loader.from_pretrained(source or self.name, **options)
        except ImportError as error:  # transformers names the package that a quantised model needs
            raise CaseError(f"Cannot load the model {self.name} until a package is installed: {error}") from None
        except (OSError, ValueError, RuntimeError, SafetensorError) as error:
            cure = "Check the path or hub id. For a gated model, accept its licence on the hub and run `hf auth login`."
            raise CaseError(f"Cannot load the model {self.name}: {str(error).splitlines()[0]}\n{cure}") from None

    @cached_property
    def config(self) -> Any:
        return self._get(AutoConfig, trust_remote_code=False)

    def _size(self, *names: str) -> int | None:
        sizes = (getattr(self.config.get_text_config(), name, None) for name in names)
        return next((size for size in sizes if isinstance(size, int) and size > 0), None)

    @property
    def context(self) -> int:
        return self._size("max_position_embeddings", "max_seq_len", "max_target_positions", "context_length") or 2**20

    @property
    def width(self) -> int:
        return self._size("hidden_size", "d_model") or 4096

    @property
    def _folder(self) -> Path:
        return Path(cached_file(self.name, "config.json")).parent

    def encoder(self, thinking: bool = False, split_cue: bool = False, beside: Path | None = None) -> Encoder:
        """A tokenizer or a chat template that lies `beside` an adapter takes the place of the model's."""
        stops: Any = getattr(self.config.get_text_config(), "eos_token_id", None)
        if cached_file(self.name, "generation_config.json", _raise_exceptions_for_missing_entries=False):
            stops = self._get(GenerationConfig).eos_token_id
        tokenizer = self._get(AutoTokenizer)
        if beside:
            template = _chat_template(beside) or tokenizer.chat_template
            tokenizer = self._get(AutoTokenizer, str(beside)) if (beside / "tokenizer.json").is_file() else tokenizer
            tokenizer.chat_template = template
        return Encoder(tokenizer, thinking, stops if isinstance(stops, list) else [stops], split_cue)

    def load(self, dtype: str = "auto", four_bit: bool = False) -> Any:
        device = pick_device()
        precision = pick_dtype(dtype, device)
        print(describe_device(device, precision))
        torch.backends.cuda.enable_cudnn_sdp(False)  # it plans afresh for each new length, so at every decoding step
        options: dict[str, Any] = (
            {"quantization_config": nf4(precision)}
            if four_bit and not hasattr(self.config, "quantization_config")
            else {}
        )
        if hasattr(self.config, "quantization_config"):
            import_bitsandbytes()
        if getattr(self.config.get_text_config(), "attn_logit_softcapping", None):
            options["attn_implementation"] = "eager"  # the default attention would leave the cap out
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


def weights_at_hand(name: str) -> str | None:
    """The identity of a model that is on this disk. One that is quantised tells nothing of its original."""
    with suppress(OSError, ValueError, StopIteration, CaseError, SafetensorError):
        found = Checkpoint(str(Path(cached_file(name, "config.json", local_files_only=True)).parent))
        return None if hasattr(found.config, "quantization_config") else found.identity()
    return None


def _chat_template(folder: Path) -> str | None:
    if (path := folder / "chat_template.jinja").is_file():
        return path.read_text("utf-8")
    path = folder / "tokenizer_config.json"
    found = json.loads(path.read_bytes()).get("chat_template") if path.is_file() else None
    return next(one["template"] for one in found if one["name"] == "default") if isinstance(found, list) else found


def recompute_activations(net: Any) -> None:
    """The model stays in evaluation mode, so that no dropout of its own parts one sequence from another. Only the
    layers that recompute are told that they train."""
    try:
        net.activation_checkpointing_enable({"use_reentrant": False})
    except ValueError as error:
        raise CaseError(f"{error} Leave out --gradient_checkpointing.") from None
    for layer in net.modules():
        layer.training = isinstance(layer, GradientCheckpointingLayer)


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
