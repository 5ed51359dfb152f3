"""What the machine at hand is good at, and how much room it has."""

import ctypes
import os
import platform
import subprocess
import sys
from collections.abc import Callable

import psutil
import torch


def pick_device() -> torch.device:
    if not torch.cuda.is_available():
        return torch.device("mps" if torch.backends.mps.is_available() else "cpu")
    device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
    torch.cuda.set_device(device)
    return device


def describe_device(device: torch.device, dtype: torch.dtype) -> str:
    name = str(dtype).removeprefix("torch.")
    if device.type == "cuda":
        return f"Device: {device} ({torch.cuda.get_device_name(device)}), in {name}."
    if device.type == "mps":
        return f"Device: mps, in {name}."
    line = f"Device: cpu ({torch.get_num_threads()} threads), in {name}."
    if not _has_nvidia_gpu():
        return line
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        cause = "CUDA_VISIBLE_DEVICES hides it"
    elif torch.version.cuda:
        cause = f"torch {torch.__version__} needs a driver for CUDA {torch.version.cuda}; see nvidia-smi"
    else:
        cause = f"torch {torch.__version__} was built without CUDA"
    return f"{line} This machine has an NVIDIA GPU, but torch cannot use it: {cause}."


def _has_nvidia_gpu() -> bool:
    """Asks the driver's own tool, which works with a driver of any age."""
    try:
        return b"GPU " in subprocess.run(["nvidia-smi", "-L"], capture_output=True, timeout=10).stdout
    except OSError, subprocess.TimeoutExpired:
        return False


def native_bfloat16() -> bool:
    """Whether the CPU multiplies bfloat16 in hardware. Emulated, it is slower than float32."""
    return torch.backends.mkldnn.is_available() and torch.cpu._is_avx512_bf16_supported()


def pick_dtype(name: str, device: torch.device) -> torch.dtype:
    if name != "auto":
        return getattr(torch, name)
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    if device.type == "mps":
        return torch.bfloat16 if torch.backends.mps.is_macos_or_newer(14, 0) else torch.float16
    return torch.bfloat16 if native_bfloat16() else torch.float32


_most_bytes = sys.maxsize


def limit_memory(gigabytes: float | None) -> None:
    global _most_bytes
    wanted = int(gigabytes * 1e9) if gigabytes else sys.maxsize
    changed, _most_bytes = wanted != _most_bytes, wanted
    if changed and (device := pick_device()).type == "cuda":
        torch.cuda.set_per_process_memory_fraction(min(1.0, _most_bytes / torch.cuda.mem_get_info(device)[1]), device)


def free_memory(device: torch.device) -> int:
    if device.type == "mps":
        return min(torch.mps.recommended_max_memory(), _most_bytes) - torch.mps.current_allocated_memory()
    if device.type != "cuda":
        return max(0, min(psutil.virtual_memory().available, _most_bytes - psutil.Process().memory_info().rss))
    free, total = torch.cuda.mem_get_info(device)
    allowed = int(torch.cuda.get_per_process_memory_fraction(device) * total)
    return min(free + torch.cuda.memory_reserved(device), allowed) - torch.cuda.memory_allocated(device)


def repeatable[T](work: Callable[..., T], device: torch.device) -> Callable[..., T]:
    """Unless told not to, a GPU adds up gradients in any order, so that one seed gives many adapters."""

    def run(*arguments: object, mode: str = "error") -> T:
        before = torch.get_deterministic_debug_mode()
        torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
        torch.set_deterministic_debug_mode(mode)
        try:
            return work(*arguments)
        except RuntimeError as error:
            if mode == "warn" or "deterministic implementation" not in str(error):
                raise
        finally:
            torch.set_deterministic_debug_mode(before)
        return run(*arguments, mode="warn")  # torch then names the operation that has no such kernel

    return run if device.type == "cuda" else work


def keep_freed_memory(over_32_mb_too: bool = False) -> None:
    """glibc hands each pass's activations back to the system, and the next pass pays for every page again.
    Call this before a model loads: a thread that has run by then keeps an arena of its own."""
    if pick_device().type == "cpu" and platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold, most_mmaps, most_arenas = -1, -3, -4, -8  # from malloc.h
        options = {trim_threshold: -1, mmap_threshold: 2**25, most_arenas: 1}
        if over_32_mb_too:
            options[most_mmaps] = 0
        for option, value in options.items():
            ctypes.CDLL(None).mallopt(option, value)
