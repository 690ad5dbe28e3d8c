"""GPUs for a machine without any: tensors keep their values on the CPU, but carry a device and obey CUDA's rules.

Unlike `meta` and fake tensors, these have values, so whole runs and their gradients can be compared.
"""

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

CPU = torch.device("cpu")


def place(tensor):
    return getattr(tensor, "pretended", CPU)


class PretendGpus(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.copied = []  # the shape of each tensor that has left for the host

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), getattr(function, "__name__", "")
        if function == Tensor.device.__get__:
            return place(args[0])
        if name in ("to", "cpu"):
            return self._move(name, *args, **kwargs)
        if name in ("numpy", "__array__") and place(args[0]) != CPU:
            raise TypeError(f"can't convert {place(args[0])} tensor to numpy")
        if function is torch.autograd.grad:
            return self._grad(*args, **kwargs)
        if kwargs.get("device") is not None:
            target, kwargs["device"] = torch.device(kwargs["device"]), CPU
            if name == "as_tensor" and isinstance(args[0], Tensor):
                return self._move("to", args[0], target)
        elif name in ("__getitem__", "__setitem__"):  # an index may be on the CPU, and assignment copies
            target = self._common(name, [args[0], *(index for index in _tensors(args[1]) if place(index) != CPU)])
        else:
            target = self._common(name, _tensors((args, kwargs)))
        result = function(*args, **kwargs)
        for tensor in _tensors(result):
            tensor.pretended = target
        return result

    def _common(self, name, tensors):
        places = {place(tensor) for tensor in tensors if tensor.ndim or place(tensor) != CPU}
        if len(places) > 1:
            raise RuntimeError(f"{name} expected all tensors to be on the same device, but found {places}")
        return places.pop() if places else CPU

    def _move(self, name, tensor, *args, **kwargs):
        given = [*args, *kwargs.values()]
        given += [part for other in given if isinstance(other, Tensor) for part in (place(other), other.dtype)]
        target = next((torch.device(part) for part in given if isinstance(part, str | torch.device)), None)
        target = CPU if name == "cpu" else target or place(tensor)
        dtype = next((part for part in given if isinstance(part, torch.dtype)), tensor.dtype)
        self.copied += [tensor.shape] * (target == CPU != place(tensor))
        moved = tensor.to(dtype, copy=target != place(tensor))
        moved.pretended = target
        return moved

    def _grad(self, outputs, inputs, grad_outputs=None, **options):
        self._common("grad", _tensors((outputs, grad_outputs)))
        found = torch.autograd.grad(outputs, inputs, grad_outputs, **options)
        for gradient, tensor in zip(found, _tensors(inputs), strict=True):
            gradient.pretended = place(tensor)
        return found


def _tensors(nested):
    if isinstance(nested, (list, tuple, dict)):
        return [found for part in (nested.values() if isinstance(nested, dict) else nested) for found in _tensors(part)]
    return [nested] if isinstance(nested, Tensor) else []


def put(module, device):
    for tensor in [*module.parameters(), *module.buffers()]:
        tensor.pretended = torch.device(device)
