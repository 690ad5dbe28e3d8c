"""Switches off torch's lower precision for float32, which is a setting of the whole process, and puts it back."""

import threading
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress

import torch

_lock = threading.Lock()
_users: Counter[Hashable] = Counter()
_undo: dict[Hashable, ExitStack] = {}


def full_float32() -> AbstractContextManager[None]:
    """Within the block, float32 matrix products keep all their bits: no TF32 on a GPU, and no bfloat16 on a CPU.

    Some GPU images switch TF32 on through the environment, and many training scripts do so in code.
    """
    return among_threads("float32", _full_float32)


@contextmanager
def among_threads(key: Hashable, change: Callable[[], AbstractContextManager[object]]) -> Iterator[None]:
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
