"""`Offloaded`: a weight that stays where it is stored, and is brought in for each operation that reads it.

It tells the model the dtype and the device that a resident weight would have, so no layer needs to know of it. Autograd
keeps this tensor and not what was brought in, so a backward pass brings each weight in again.
"""

from collections.abc import Callable
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from anchorprobe.errors import AnchorprobeError

aten = torch.ops.aten

# How many numbers of a matrix are brought in at a time. On a CPU, they are still in its cache when they are used.
BLOCK, BLOCK_ON_GPU = 2**21, 2**26
FEW_TOKENS = 512  # below this, a CPU multiplies faster with the weight on the left

# With these, transformers converts a checkpoint to its model's layout, as when it joins the experts of a layer.
_CONVERSIONS = {aten.cat, aten.stack, aten.clone, aten._unsafe_view}
# Views that are not taken of the stored values, which would be repeated, have other bits, or lie at other offsets.
_READING_VIEWS = {aten.expand.default, aten.view.dtype, aten.as_strided.default}
_LOOKUPS = {aten.embedding, aten.index, aten.index_select}  # only what they pick is brought in
_UNCHANGEABLE = "An offloaded weight cannot be changed. Use an Edit, or set offload to false."


class Offloaded(Tensor):
    """`stored()` gives the values, as a rule on the host and in the checkpoint's precision. They cannot be changed."""

    deferred: ClassVar[set[Any]] = set()  # beside views, the operations whose results are offloaded too
    stored: Callable[[], Tensor]

    @staticmethod
    def __new__(cls: Any, stored: Callable[[], Tensor], like: Tensor, device: torch.device | str) -> "Offloaded":
        """It has the shape, strides and dtype of `like`."""
        weight = Tensor._make_wrapper_subclass(
            cls, like.shape, like.stride(), dtype=like.dtype, device=torch.device(device)
        )
        weight.stored = stored
        return weight

    def __init__(self, *given: Any) -> None:
        pass

    def bring(self, values: Tensor | None = None) -> Tensor:
        """A copy of the weight, or of these stored `values`, on its device and in its dtype. It waits for the copy."""
        values = self.stored() if values is None else values
        return values.to(self.device).to(self.dtype, copy=self.device.type == "cpu")

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        return torch.nn.Parameter(self.bring(), self.requires_grad)

    def __repr__(self) -> str:  # type: ignore[override]
        return f"Offloaded({list(self.shape)}, {self.dtype}, {self.device})"

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        with torch._C.DisableTorchFunctionSubclass():
            if function is torch.nn.functional.linear and args[0].ndim > 2:  # torch might repeat the weight by rows
                found = function(args[0].flatten(0, -2), *args[1:], **kwargs or {})
                return found.unflatten(0, args[0].shape[:-1])
            if function == Tensor.data.__set__ and args[1] is not args[0]:  # type: ignore[attr-defined]
                raise AnchorprobeError(_UNCHANGEABLE)
            if function in (Tensor.tolist, Tensor.numpy, Tensor.__array__):  # which torch refuses for a subclass
                args = args[0].bring(), *args[1:]
            return function(*args, **kwargs or {})

    @classmethod
    def __torch_dispatch__(cls, operation: Any, types: Any, args: Any, kwargs: Any = None) -> Any:  # type: ignore[override]
        kwargs, kind = kwargs or {}, operation.overloadpacket
        if (decomposed := operation.decompose(*args, **kwargs)) is not NotImplemented:  # under torch.inference_mode
            return decomposed
        is_deferred = (operation.is_view and operation not in _READING_VIEWS) or kind in cls.deferred
        if is_deferred and all(isinstance(one, cls) for one in tree_leaves(args) if isinstance(one, Tensor)):
            return cls._defer(operation, args, kwargs)
        if kind in _LOOKUPS and not any(isinstance(one, cls) for one in tree_leaves(args[1:])):
            stored = args[0].stored()
            places = tree_map_only(Tensor, lambda one: one.to(stored.device), args[1:])
            return args[0].bring(operation(stored, *places, **kwargs))
        if operation in (aten.mm.default, aten.addmm.default) and not kwargs:
            *bias, hidden, weight = args
            if not any(isinstance(one, cls) for one in (*bias, hidden)) and weight.stride(0) == 1:
                product = _product(hidden, weight)
                return product.add_(bias[0]) if bias else product
        written = [one for one, stated in zip(args, operation._schema.arguments, strict=False) if stated.is_write]
        if any(isinstance(one, Offloaded) for one in tree_leaves([written, kwargs.get("out")])):
            raise AnchorprobeError(_UNCHANGEABLE)
        args, kwargs = tree_map_only(Offloaded, Offloaded.bring, (args, kwargs))
        return operation(*args, **kwargs)

    @classmethod
    def _defer(cls, operation: Any, args: Any, kwargs: Any) -> Any:
        def on(values: Callable[[Offloaded], Tensor]) -> Any:
            return operation(*tree_map_only(Offloaded, values, args), **kwargs)

        device = next(one.device for one in tree_leaves(args) if isinstance(one, Tensor))
        like = on(_without_values)
        if isinstance(like, Tensor):
            return cls(lambda: on(_stored), like, device)
        return [cls(lambda part=part: on(_stored)[part], one, device) for part, one in enumerate(like)]


class Unread(Offloaded):
    """A tensor of a checkpoint while transformers loads it. Converting it reads nothing."""

    deferred = _CONVERSIONS

    @classmethod
    def of(cls, mapped: Tensor) -> "Unread":
        return cls(lambda: mapped, mapped, "cpu")

    @classmethod
    def __torch_dispatch__(cls, operation: Any, types: Any, args: Any, kwargs: Any = None) -> Any:  # type: ignore[override]
        if operation is aten._to_copy.default:
            return cls(args[0].stored, _without_values(args[0]).to(kwargs.get("dtype") or args[0].dtype), "cpu")
        return super().__torch_dispatch__(operation, types, args, kwargs)


def _without_values(weight: Offloaded) -> Tensor:
    return torch.empty_strided(weight.shape, weight.stride(), dtype=weight.dtype, device="meta")


def _stored(weight: Offloaded) -> Tensor:
    return weight.stored()


def _product(hidden: Tensor, weight: Offloaded) -> Tensor:
    """`hidden` [tokens, inputs] times `weight` [inputs, outputs], whose outputs are brought in a block at a time."""
    stored, on_cpu = weight.stored().T, weight.device.type == "cpu"
    if on_cpu and stored.dtype == weight.dtype:
        return hidden @ stored.T
    flipped = on_cpu and len(hidden) < FEW_TOKENS
    size = max((BLOCK if on_cpu else BLOCK_ON_GPU) // stored.shape[1], 256 if flipped else 2048)
    buffer = hidden.new_empty(min(size, len(stored)), stored.shape[1])
    product = hidden.new_empty(len(stored), len(hidden)).T if flipped else hidden.new_empty(len(hidden), len(stored))
    for block, part in zip(stored.split(size), product.split(size, dim=1), strict=True):
        block = buffer[: len(block)].copy_(block)
        if flipped:
            torch.mm(block, hidden.T, out=part.T)
        else:
            torch.mm(hidden, block.T, out=part)
    return product.contiguous()
