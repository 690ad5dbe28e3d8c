"""Faster forward passes on a CPU: packed linear layers, which change only the rounding."""

import torch
from torch import Tensor, nn

from anchorprobe.engine.model.offload import room_of
from anchorprobe.runtime.processor import cpu_has_bfloat16

# Private to torch, which has no public way to pack a weight once. Without them, the layers stay as they are.
_OPERATORS = ("_reorder_linear_weight", "_linear_pointwise")


class PackedLinear(nn.Module):
    """Computes what an `nn.Linear` does, [..., inputs] to [..., outputs], without gradients.

    Its weight is rearranged once into the layout that oneDNN multiplies fastest, as torch.compile does.
    """

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.packed = torch.ops.mkldnn._reorder_linear_weight(linear.weight.detach(), 256)
        self.bias, self.in_features = linear.bias, linear.in_features

    def forward(self, hidden: Tensor) -> Tensor:
        if hidden.requires_grad and torch.is_grad_enabled():  # torch would only warn, and drop this path
            raise ValueError("No gradient passes through a packed layer. Load the model with gradients=True.")
        return torch.ops.mkldnn._linear_pointwise(hidden, self.packed, self.bias, "none", [], "")

    def unpacked(self) -> nn.Linear:
        """The layer that this one was made from, with the very same weight."""
        linear = nn.Linear(1, 1, device="meta")
        linear.out_features, linear.in_features = self.packed.shape
        linear.weight, linear.bias = nn.Parameter(self.packed.to_dense(), requires_grad=False), self.bias
        return linear.eval()


def packing_pays(decoding: bool) -> bool:
    """Whether `pack_linear_layers` is faster on this processor, for generating (`decoding`) or for reading.

    torch's default rearranges the weight in each call, which takes most of the time in generation's small batches. On
    large batches it is as fast, except that it leaves AVX-512 unused on AMD processors.
    """
    return decoding or torch.backends.cpu.get_cpu_capability() == "AVX512"


def pack_linear_layers(model: nn.Module) -> None:
    """Replace the linear layers of `model` with `PackedLinear`, in place. Does nothing except on x86."""
    on_x86 = torch.backends.cpu.get_cpu_capability().startswith("AVX")
    if not (on_x86 and all(hasattr(torch.ops.mkldnn, name) for name in _OPERATORS)):
        return
    for name in [name for name, _ in model.named_modules()]:  # by name, so that each old weight is freed at once
        module = model.get_submodule(name)
        if type(module) is nn.Linear and not name.endswith((".gate", ".router")):  # routers may read `.weight`
            model.set_submodule(name, PackedLinear(module).eval())


def unpack_linear_layers(model: nn.Module) -> None:
    """Undo `pack_linear_layers`. An LM head that was tied to the embedding is tied again."""
    embedding = model.get_input_embeddings().weight  # type: ignore[operator]
    for name in [name for name, module in model.named_modules() if isinstance(module, PackedLinear)]:
        linear = model.get_submodule(name).unpacked()  # type: ignore[operator]
        if linear.weight.shape == embedding.shape and linear.weight.equal(embedding):
            linear.weight = embedding
        model.set_submodule(name, linear)


def _can_pack(dtype: torch.dtype) -> bool:
    """torch.compile packs bfloat16 with the same two operators, wherever oneDNN supports it."""
    if dtype == torch.bfloat16:
        return cpu_has_bfloat16() and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    return dtype == torch.float32


def lay_out(model: nn.Module, decoding: bool, gradients: bool) -> None:
    """Give a model on the CPU the linear layers that are fastest for that use, if its dtype can be packed."""
    weight = next(model.parameters())
    is_plain = not (getattr(model, "is_quantized", False) or room_of(model))
    if weight.device.type == "cpu" and _can_pack(weight.dtype) and is_plain:
        (pack_linear_layers if packing_pays(decoding) and not gradients else unpack_linear_layers)(model)
