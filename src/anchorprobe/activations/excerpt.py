"""Copies some rows of a run's untouched activations to a folder of their own, which can outlast the rest."""

import torch
from torch import Tensor

from anchorprobe.activations.store import CLEAN, Activations
from anchorprobe.config.paths import INDEX
from anchorprobe.runtime.shards import Shards
from anchorprobe.runtime.storage import file_digest, write_json
from anchorprobe.runtime.tensors import save_tensors


def store_excerpt(stored: Activations, view: str, rows: Tensor, ids: list[str], shards: Shards) -> None:
    """Store the `rows` [rows] that are marked, so that `Activations` finds them under their `ids`.

    `view` is the SITE.TOKEN that `stored` reads. Only one shard is in memory at a time.
    """
    paths, start, shape, source = [], 0, torch.Size(), file_digest(stored.index)
    for part in stored.parts(CLEAN, slice(None)):
        places = part.places[rows[start : start + len(part.places)]]
        if len(places):
            paths.append(shards.path([start], [source, view, ids], ".safetensors"))
            save_tensors(paths[-1], {f"{CLEAN}.{view}": part.block.index_select(1, places)})
        start, shape = start + len(part.places), part.block.shape
    index = {"layers": shape[0], "width": shape[2], "conditions": [CLEAN], "ids": ids}
    write_json(shards.folder / INDEX, index | {"shards": [path.name for path in paths]})
    shards.drop_others(paths, ".safetensors")
