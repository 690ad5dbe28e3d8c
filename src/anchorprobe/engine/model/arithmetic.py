"""Makes a model compute in its own dtype, whatever speed settings the process has, and puts those settings back."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from anchorprobe.engine.model.kernels import without_kernels
from anchorprobe.errors import AnchorprobeError
from anchorprobe.runtime.precision import among_threads, full_float32

# All but cuDNN, which torch prefers on recent cards. It builds a plan for each new shape, and nearly every pass here
# has one. It is also reported to give wrong results for masked attention on B200 cards, in torch 2.11 and 2.13.
_ATTENTION_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


@contextmanager
def plain_arithmetic(model: nn.Module) -> Iterator[None]:
    """Within the block, `model` runs with no TF32, no autocast, no cuDNN attention and no hub kernel.

    torch's flags belong to the whole process, so other threads see them changed until the block ends.
    """
    with (
        full_float32(),
        among_threads("attention", lambda: sdpa_kernel(_ATTENTION_KERNELS)),
        among_threads(model, lambda: without_kernels(model)),
        ExitStack() as autocasts,
    ):
        for device_type in ("cpu", "cuda", "mps"):
            if torch.is_autocast_enabled(device_type):
                autocasts.enter_context(torch.autocast(device_type, enabled=False))
        yield


def require_finite(values: torch.Tensor, what: str, dtype: torch.dtype | None = None) -> None:
    """Raise if any of `values` is NaN or infinite. `what` names them in the message, and `dtype` is the model's."""
    if values.numel() and not torch.stack(values.detach().aminmax()).isfinite().all():  # one pass, and no copy
        raise AnchorprobeError(
            f"The model's {what} are not finite in {dtype or values.dtype}. Set models.NAME.dtype to bfloat16 "
            "or float32. If that is its type already, the checkpoint is damaged: download it again."
        )
