"""Loads the weights of a `Checkpoint`, and no others."""

from typing import Any

from transformers import PreTrainedModel

from anchorprobe.engine.model.loading import load_model
from anchorprobe.engine.model.mapped import note_mapped
from anchorprobe.engine.model.offload import room_of
from anchorprobe.models.checkpoints import Checkpoint
from anchorprobe.models.revisions import REMEDY, at_revision


def load_checkpoint(
    checkpoint: Checkpoint, dtype: str, device: str, remedy: str = REMEDY, **options: Any
) -> PreTrainedModel:
    """What `load_model` gives with these `options`, with the adapter merged in. Changed files are refused."""
    with at_revision(checkpoint, remedy):
        model = load_model(checkpoint.folder, dtype, device, adapter=checkpoint.adapter_folder, **options)
        if checkpoint.local and (device == "cpu" or room_of(model)):
            note_mapped(model, checkpoint.folder.glob("*.safetensors"))
    return model
