"""Notices when a file is written to while a model's weights are still mapped from it.

On a CPU, and wherever they are offloaded, weights are read from their file for as long as the model is used.
"""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from weakref import WeakKeyDictionary

from torch import nn

from anchorprobe.errors import AnchorprobeError

_mapped: WeakKeyDictionary[nn.Module, dict[Path, os.stat_result]] = WeakKeyDictionary()


def note_mapped(model: nn.Module, files: Iterable[Path]) -> None:
    _mapped[model] = {file.absolute(): file.stat() for file in files}


def overwritten(model: nn.Module) -> Path | None:
    """A file that has changed under the model. If one was deleted, or another took its name, the mapping holds."""
    for file, before in _mapped.get(model, {}).items():
        with suppress(FileNotFoundError):
            if os.path.samestat(now := file.stat(), before) and now.st_ctime_ns != before.st_ctime_ns:
                return file
    return None


def require_own_weights(model: nn.Module) -> None:
    """Call this after a pass, and before its results are used."""
    if file := overwritten(model):
        raise AnchorprobeError(
            f"{file} was changed while the model was reading its weights from it, so these results are discarded. "
            "Start again, with a copy of the model that nothing writes to."
        )
