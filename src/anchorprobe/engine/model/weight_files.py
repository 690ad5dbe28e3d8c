"""Tells whether a folder has all of a checkpoint's weights. It imports no torch."""

import json
from pathlib import Path

from anchorprobe.errors import AnchorprobeError

SINGLE, INDEX = "model.safetensors", "model.safetensors.index.json"


def missing_shards(folder: Path) -> list[str]:
    """The files that the folder lacks of a sharded checkpoint. Like transformers, it prefers a single file."""
    if (folder / SINGLE).exists():
        return []
    if not (folder / INDEX).exists():
        return [INDEX] * any(folder.glob("*-of-*.safetensors"))
    try:
        names = set(json.loads((folder / INDEX).read_bytes())["weight_map"].values())
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise AnchorprobeError(f"{folder / INDEX} lists no shards ({error!r}). Restore it.") from error
    return sorted(name for name in names if not (folder / name).exists())


def has_weights(folder: Path) -> bool:
    return any(folder.glob("*.safetensors")) and not missing_shards(folder)


def require_shards(folder: Path) -> None:
    if missing := missing_shards(folder):
        others = f" and {len(missing) - 1} more" * (len(missing) > 1)
        raise AnchorprobeError(f"The model in {folder} lacks {missing[0]}{others}. Copy or download all of it again.")
