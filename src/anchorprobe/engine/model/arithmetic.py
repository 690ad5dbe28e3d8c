"""Makes a model compute in its own dtype, whatever speed settings the process has, and puts those settings back."""

import threading
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress

import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from anchorprobe.engine.model.kernels import without_kernels
from anchorprobe.errors import AnchorprobeError

# All but cuDNN, which torch prefers on recent cards. It builds a plan for each new shape, and nearly every pass here
# has one. It is also reported to give wrong results for masked attention on B200 cards, in torch 2.11 and 2.13.
_ATTENTION_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]

_lock = threading.Lock()
_users: Counter[Hashable] = Counter()
_undo: dict[Hashable, ExitStack] = {}


@contextmanager
def plain_arithmetic(model: nn.Module) -> Iterator[None]:
    """Within the block, `model` runs with no TF32, no autocast, no cuDNN attention and no hub kernel.

    torch's flags belong to the whole process, so other threads see them changed until the block ends.
    """
    with (
        full_float32(),
        _among_threads("attention", lambda: sdpa_kernel(_ATTENTION_KERNELS)),
        _among_threads(model, lambda: without_kernels(model)),
        ExitStack() as autocasts,
    ):
        for device_type in ("cpu", "cuda", "mps"):
            if torch.is_autocast_enabled(device_type):
                autocasts.enter_context(torch.autocast(device_type, enabled=False))
        yield


def full_float32() -> AbstractContextManager[None]:
    """Within the block, float32 matrix products keep all their bits: no TF32 on a GPU, and no bfloat16 on a CPU.

    Some GPU images switch TF32 on through the environment, and many training scripts do so in code.
    """
    return _among_threads("float32", _full_float32)


@contextmanager
def _among_threads(key: Hashable, change: Callable[[], AbstractContextManager[object]]) -> Iterator[None]:
    """The first thread to enter makes the change, and the last to leave undoes it.

    If each saved and restored for itself, one would end another's change, and the other would then restore it for good.
    """
    with _lock:
        if not _users[key]:
            stack = ExitStack()
            stack.enter_context(change())
            _undo[key] = stack
        _users[key] += 1
    try:
        yield
    finally:
        with _lock:
            _users[key] -= 1
            if not _users[key]:
                del _users[key]
                _undo.pop(key).close()


@contextmanager
def _full_float32() -> Iterator[None]:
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


def require_finite(values: torch.Tensor, what: str, dtype: torch.dtype | None = None) -> None:
    """Raise if any of `values` is NaN or infinite. `what` names them in the message, and `dtype` is the model's."""
    if values.numel() and not torch.stack(values.detach().aminmax()).isfinite().all():  # one pass, and no copy
        raise AnchorprobeError(
            f"The model's {what} are not finite in {dtype or values.dtype}. Set models.NAME.dtype to bfloat16 "
            "or float32. If that is its type already, the checkpoint is damaged: download it again."
        )
