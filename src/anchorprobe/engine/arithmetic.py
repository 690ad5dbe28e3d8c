"""Makes a model compute in its own dtype, whatever speed settings the process has, and puts those settings back."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from anchorprobe.engine.kernels import without_kernels

# All but cuDNN, which torch prefers on recent cards. It builds a plan for each new shape, and nearly every pass here
# has one. It is also reported to give wrong results for masked attention on B200 cards, in torch 2.11 and 2.13.
_ATTENTION_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


@contextmanager
def plain_arithmetic(model: nn.Module) -> Iterator[None]:
    """Within the block, `model` runs with no TF32, no autocast, no cuDNN attention and no hub kernel.

    torch's flags belong to the whole process, so other threads see them changed until the block ends.
    """
    with full_float32(), sdpa_kernel(_ATTENTION_KERNELS), without_kernels(model), ExitStack() as autocasts:
        for device_type in ("cpu", "cuda", "mps"):
            if torch.is_autocast_enabled(device_type):
                autocasts.enter_context(torch.autocast(device_type, enabled=False))
        yield


@contextmanager
def full_float32() -> Iterator[None]:
    """Within the block, float32 matrix products keep all their bits: no TF32 on a GPU, and no bfloat16 on a CPU.

    Some GPU images switch TF32 on through the environment, and many training scripts do so in code.
    """
    flags = [torch.backends.cuda.matmul, torch.backends.mkldnn.matmul]  # type: ignore[attr-defined]
    before = [flag.fp32_precision for flag in flags]
    if set(before) <= {"none", "ieee"}:
        yield
        return
    # torch has an older setting for the same thing, and refuses to read it while the two disagree.
    older = None
    with suppress(RuntimeError):
        older = torch.get_float32_matmul_precision()
        torch.set_float32_matmul_precision("highest")
    try:
        for flag in flags:
            flag.fp32_precision = "ieee"
        yield
    finally:
        if older:
            torch.set_float32_matmul_precision(older)
        for flag, value in zip(flags, before, strict=True):
            flag.fp32_precision = "none"  # a value that was inherited from `torch.backends` stays inherited
            if flag.fp32_precision != value:
                flag.fp32_precision = value
