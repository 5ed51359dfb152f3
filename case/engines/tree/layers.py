"""Quicker forward methods for a model's linear, LoRA and norm layers. Each computes what the layer's own does."""

import inspect
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import torch
from peft.tuners.lora import LoraLayer, ParamWrapper
from torch import Tensor, nn
from torch.backends import mkldnn
lazy from bitsandbytes.functional import dequantize_4bit

from case.model.device import free_memory, native_bfloat16

Forward = Callable[[Tensor], Tensor]
_SPARE = 2e9  # bytes: a long chain cannot be split, however small the model is


def quick_forwards(net: Any) -> dict[nn.Module, Forward]:
    weights, dtype = list(net.parameters()), net.get_input_embeddings().weight.dtype
    on_cpu = weights[0].device.type == "cpu"
    decodes = dtype == torch.float32 and mkldnn.is_available() and not any(w.requires_grad for w in weights)
    quicker = on_cpu and (native_bfloat16() if dtype == torch.bfloat16 else decodes)
    # Packing keeps up to two more copies of the weights, and halving under one, so they need room.
    free, size = free_memory(weights[0].device), sum(w.nbytes for w in weights)
    pack = quicker and 4 * size < free
    halve = decodes and size + _SPARE < free and torch.backends.quantized.engine in ("x86", "fbgemm")
    # NF4 weights are unpacked at every product, unless there is room to do that once.
    quantised = [layer for layer in net.modules() if getattr(getattr(layer, "weight", None), "quant_state", None)]
    unpacked = sum(layer.weight.quant_state.shape.numel() for layer in quantised) * dtype.itemsize
    roomy = (3 + 5 * pack) * unpacked < free
    adapters = {part for layer in net.modules() for part in _lora_parts(layer)}
    forwards: dict[nn.Module, Forward] = {}
    for layer in quantised * roomy:
        if isinstance(layer, nn.Linear):
            dense = _unpacked(layer, dtype)
            forwards[layer] = _PackedLinear(dense) if pack else dense.forward
    for layer in net.modules():
        if (parts := _lora_parts(layer)) and layer is not net.get_output_embeddings():  # whose dtype may change
            forwards[layer] = partial(_lora, layer.base_layer, parts[0], parts[1], layer.scaling["default"])
        elif quicker and type(layer) is nn.Linear and layer not in adapters and layer.weight.dtype == dtype:
            if halve and (halved := _halved(layer)):
                forwards[layer] = halved
            elif (pack or decodes) and not layer.weight.requires_grad:
                forwards[layer] = _PackedLinear(layer, pack)
        elif type(layer).__name__.endswith("RMSNorm") and hasattr(layer, "variance_epsilon"):
            norm = _cpu_norm if on_cpu else _fused_norm
            if _is_plain_norm(layer):
                forwards[layer] = partial(norm, layer.weight, layer.variance_epsilon)
    return forwards


def _unpacked(layer: Any, dtype: torch.dtype) -> nn.Linear:
    dense = nn.Linear(layer.in_features, layer.out_features, False, "meta")
    dense.weight = nn.Parameter(dequantize_4bit(layer.weight.data, layer.weight.quant_state).to(dtype), False)
    if layer.bias is not None:
        dense.bias = nn.Parameter(layer.bias.to(dtype), False)
    return dense


def _halved(layer: nn.Linear) -> Forward | None:
    """Weights that were saved in 16 bits fit float16. FBGEMM then reads half the bytes, and still sums in float32."""
    weight = layer.weight
    if not weight.half().float().sub_(weight).norm() <= torch.finfo(torch.float32).eps / 2 * weight.norm():
        return None
    packed = torch.ops.quantized.linear_prepack_fp16(weight, layer.bias)
    return lambda x: torch.ops.quantized.linear_dynamic_fp16.default(x, packed)


def _is_plain_norm(layer: Any) -> bool:
    """Some of that name add 1 to their weight, or take a gate."""
    weight = getattr(layer, "weight", None)
    if (
        weight is None
        or weight.ndim != 1
        or weight.requires_grad
        or len(inspect.signature(layer.forward).parameters) > 1
    ):
        return False
    x = torch.arange(len(weight), device=weight.device).sin()[None].to(weight.dtype) + 0.5
    return torch.allclose(layer(x), _fused_norm(weight, layer.variance_epsilon, x), rtol=0.03)


def thread_safe(net: Any) -> bool:
    """LoRA on experts changes their weights during a pass, and dropout draws from one generator."""
    layers = [layer for layer in net.modules() if isinstance(layer, LoraLayer)]
    return not any(isinstance(layer, ParamWrapper) or _drops(layer) for layer in layers)


def _drops(layer: Any) -> bool:
    return any(isinstance(one, nn.Dropout) for one in layer.lora_dropout.values())


def _lora_parts(layer: Any) -> tuple[Any, ...]:
    """(A, B) of a plain LoRA layer. Variants such as DoRA keep their own forward method."""
    if not isinstance(layer, LoraLayer) or isinstance(layer, ParamWrapper) or not layer.lora_A or layer.lora_variant:
        return ()
    if (
        layer.lora_bias["default"]
        or not isinstance(layer.lora_A["default"], nn.Linear)
        or (_drops(layer) and layer.lora_A["default"].weight.requires_grad)
    ):
        return ()
    return layer.lora_A["default"], layer.lora_B["default"]


def _lora(base: nn.Module, down: nn.Linear, up: nn.Linear, scale: float, x: Tensor) -> Tensor:
    """W x + scale B A x in the model's dtype. B A is never merged into W, whose rounding would swallow much of it."""
    rows = x.reshape(-1, x.shape[-1])
    if down.weight.requires_grad and (type(base) is nn.Linear or isinstance(base.forward, _PackedLinear)):
        y = _TrainedLora.apply(rows, down.weight, up.weight, base, scale)
    else:
        y, _ = _add_low_rank(base(rows), rows, down.weight.to(x.dtype), up.weight.to(x.dtype), scale)
    return y.view(*x.shape[:-1], -1)


def _add_low_rank(y: Tensor, x: Tensor, first: Tensor, second: Tensor, scale: float) -> tuple[Tensor, Tensor]:
    narrow = nn.functional.linear(x, first)
    add = y.addmm if y.requires_grad else y.addmm_  # autograd may forbid changing a 4-bit layer's output in place
    return add(narrow, second.T, alpha=scale), narrow


class _PackedLinear:
    """A frozen linear layer, laid out once for the CPU's matrix unit instead of at every call."""

    def __init__(self, layer: nn.Linear, room: bool = True) -> None:
        self.layer = layer
        if not room:  # on a few rows in float32, oneDNN is still up to twice as fast as torch's own choice
            self.weight = layer.weight

    @cached_property
    def weight(self) -> Tensor:
        return torch.ops.mkldnn._reorder_linear_weight(self.layer.weight, 128)

    @cached_property
    def transposed(self) -> Tensor:
        return torch.ops.mkldnn._reorder_linear_weight(self.layer.weight.T.contiguous(), 128)

    def __call__(self, x: Tensor) -> Tensor:
        if x.dtype == torch.float32 and x.shape[:-1].numel() > 128:
            return nn.Linear.forward(self.layer, x)  # in float32 only a few rows gain, as in decoding
        return _PackedProduct.apply(x, self) if x.requires_grad else _product(x, self.weight, self.layer.bias)


def _product(x: Tensor, packed: Tensor, bias: Tensor | None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise.default(x, packed, bias, "none", [], "")


class _PackedProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, linear: _PackedLinear) -> Tensor:
        ctx.linear = linear
        return _product(x, linear.weight, linear.layer.bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return _product(gradient, ctx.linear.transposed, None), None


class _TrainedLora(torch.autograd.Function):
    """Adds the low-rank part in place in the backward pass too, where autograd would go over the input three times."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, down: Tensor, up: Tensor, base: Any, scale: float) -> Tensor:
        down, up = down.to(x.dtype), up.to(x.dtype)
        y, narrow = _add_low_rank(base.forward(x.detach()), x, down, up, scale)
        ctx.base, ctx.scale = base, scale
        ctx.save_for_backward(x, narrow, down, up)
        return y

    @staticmethod
    def backward(ctx: Any, d_y: Tensor) -> tuple[Tensor | None, ...]:
        (x, narrow, down, up), linear = ctx.saved_tensors, ctx.base.forward
        d_x = _product(d_y, linear.transposed, None) if isinstance(linear, _PackedLinear) else d_y @ ctx.base.weight
        d_x, d_narrow = _add_low_rank(d_x, d_y, up.T, down.T, ctx.scale)
        return d_x, (d_narrow * ctx.scale).T @ x, ((narrow * ctx.scale).T @ d_y).T, None, None


def _fused_norm(weight: Tensor, epsilon: float, x: Tensor) -> Tensor:
    return nn.functional.rms_norm(x, weight.shape, weight, epsilon)


def _cpu_norm(weight: Tensor, epsilon: float, x: Tensor) -> Tensor:
    """torch has no fused RMS norm for a CPU. This one makes no float32 copy of its input."""
    mean_square = torch.linalg.vector_norm(x.detach(), dim=-1, keepdim=True).float().square_().div_(x.shape[-1])
    scale = mean_square.add_(epsilon).rsqrt_().to(x.dtype)
    return _ScaleToUnit.apply(weight, scale, x) if x.requires_grad else (x * scale).mul_(weight)


class _ScaleToUnit(torch.autograd.Function):
    """The gradient allows for `scale` being 1 over the root mean square of `x`."""

    @staticmethod
    def forward(ctx: Any, weight: Tensor, scale: Tensor, x: Tensor) -> Tensor:
        unit = x * scale
        ctx.save_for_backward(weight, unit, scale)
        return unit * weight

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, None, Tensor]:
        weight, unit, scale = ctx.saved_tensors
        d_unit = gradient * weight
        along = (d_unit * unit).sum(-1, keepdim=True).div_(unit.shape[-1])
        return None, None, d_unit.sub_(unit * along).mul_(scale)
