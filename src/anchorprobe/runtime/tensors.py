"""Safetensors files with a checksum for each tensor, so that damage anywhere in one is noticed when it is read."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor
from xxhash import xxh3_64_intdigest

from anchorprobe.errors import DamagedError
from anchorprobe.runtime.storage import FORMAT, StrPath, replacing

TRUSTED_BYTES = 2**22  # a process does not read a larger file back to check it, if it has written that file itself
_ACTIVATIONS = re.compile(r"\b(attn|mlp|resid)\b")
_intact: dict[tuple[int, ...], dict[str, bool]] = {}  # what `_checked` returns, by the `_state` of a file


def save_tensors(path: StrPath, tensors: dict[str, Tensor], **notes: str) -> None:
    notes["checksums"] = json.dumps({name: _checksum(tensor) for name, tensor in tensors.items()}, sort_keys=True)
    with replacing(path) as scratch:
        mode = scratch.stat().st_mode
        try:
            save_file(tensors, scratch, {"format": "pt", "anchorprobe_format": str(FORMAT), **notes})
        except SafetensorError as error:  # as an OSError, so that a full disk is named
            if code := re.search(r"os error (\d+)", str(error)):
                raise OSError(int(code[1]), os.strerror(int(code[1])), os.fspath(path)) from error
            raise
        scratch.chmod(mode)  # safetensors would keep it from the user's group
    if sum(tensor.nbytes for tensor in tensors.values()) > TRUSTED_BYTES:
        _intact[_state(Path(path))] = dict.fromkeys(tensors, True)


def read_tensor(path: Path, name: str) -> Tensor:
    """The tensor, mapped from its file. It is checked once for each state of the file."""
    require_intact(path, name)
    with safe_open(path, "pt") as file:
        return file.get_tensor(name)


def tensor_names(path: Path) -> list[str]:
    with _as_damage(path):
        return list(_checked(path))


def require_intact(path: Path, name: str | None = None) -> None:
    """Raise a `DamagedError` unless that tensor, or else every one, is as it was saved."""
    with _as_damage(path):
        checked = _checked(path)
        for one in checked if name is None else [name]:
            if not checked.get(one):
                _check(path, one)
                checked[one] = True


@contextmanager
def _as_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, SafetensorError) as error:
        raise DamagedError(path, str(error)) from error


def _state(path: Path) -> tuple[int, ...]:
    found = path.stat()
    return found.st_dev, found.st_ino, found.st_size, found.st_ctime_ns


def _checked(path: Path) -> dict[str, bool]:
    """The file's tensors, and whether each is known to be intact."""
    if (state := _state(path)) not in _intact:
        with safe_open(path, "pt") as file:
            if (saved := _checksums(file)) is not None and sorted(saved) != sorted(file.keys()):
                raise ValueError("it has other tensors than were saved")
            _intact[state] = dict.fromkeys(file.keys(), False)
    return _intact[state]


def _checksums(file: Any) -> dict[str, int] | None:
    return json.loads((file.metadata() or {}).get("checksums", "null"))


def _check(path: Path, name: str) -> None:
    with safe_open(path, "pt") as file:
        saved, tensor = _checksums(file), file.get_tensor(name)
        if saved is not None and saved[name] != _checksum(tensor):
            raise ValueError(f"the tensor {name} has changed since it was saved")
        # A file without checksums can still show the commonest damage.
        if saved is None and _ACTIVATIONS.search(name) and tensor.numel() and not tensor.any():
            raise ValueError(f"the tensor {name} holds only zeros")


def _checksum(tensor: Tensor) -> int:
    layout = xxh3_64_intdigest(f"{tensor.dtype}{list(tensor.shape)}".encode())
    flat = tensor.detach().cpu().contiguous().as_strided([tensor.numel()], [1])  # an axis of one may have any stride
    data = flat.view(torch.uint8).numpy().data if tensor.numel() else b""
    return xxh3_64_intdigest(data, layout)
