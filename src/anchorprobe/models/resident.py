"""The language model that a process keeps from one job to the next."""

import logging
from dataclasses import dataclass

import torch
from transformers import PreTrainedModel

from anchorprobe.engine.core import Engine
from anchorprobe.engine.model.cpu import lay_out
from anchorprobe.engine.model.mapped import overwritten
from anchorprobe.engine.model.offloaded import Offloaded
from anchorprobe.models.checkpoints import Checkpoint
from anchorprobe.models.weights import load_checkpoint
from anchorprobe.runtime.device_memory import empty_device_caches
from anchorprobe.runtime.progress import progress
from anchorprobe.runtime.room import Room

log = logging.getLogger(__name__)


@dataclass
class _Resident:
    key: tuple[Checkpoint, str, str, Room | None]
    model: PreTrainedModel
    state: list[object]  # as it was handed out
    user: object  # the job that had it last


_resident: list[_Resident] = []  # at most one


def checked_model(
    checkpoint: Checkpoint, dtype: str, device: str, room: Room | None, decoding: bool, gradients: bool
) -> PreTrainedModel:
    """Load the model, and make sure that knockouts work on it."""
    progress.info("loading the model")
    model = load_checkpoint(checkpoint, dtype, device, decoding=decoding, gradients=gradients, room=room)
    return Engine(model).model


def resident_model(
    checkpoint: Checkpoint, dtype: str, device: str, room: Room | None, decoding: bool, gradients: bool, user: object
) -> PreTrainedModel:
    """The `checked_model`, unless this process has it already. `user` stands for the job that asks.

    A job's numbers do not depend on the jobs before it: its first request decides the layout on a CPU, and a model that
    a plugin has left changed is loaded anew. So is one whose files were written to.
    """
    key = checkpoint, dtype, device, room
    if _resident and overwritten(_resident[0].model):
        _forget()
    changed = bool(_resident) and _resident[0].state != _state(_resident[0].model)
    if changed and _resident[0].user is not user:
        log.warning("Warning: an earlier job left the model with other weights or hooks, so it is loaded again.")
        _forget()
    if not (_resident and _resident[0].key == key):
        _forget()
        model = checked_model(checkpoint, dtype, device, room, decoding, gradients)
        _resident.append(_Resident(key, model, _state(model), user))
        return model
    kept = _resident[0]
    if gradients or kept.user is not user:
        lay_out(kept.model, decoding, gradients)
        kept.state = [] if changed else _state(kept.model)
    kept.user = user
    return kept.model


def _state(model: PreTrainedModel) -> list[object]:
    """What tells a model from one that has been edited, trained or hooked."""
    return [
        *((id(one), one.training, len(one._forward_hooks), len(one._forward_pre_hooks)) for one in model.modules()),
        *((one.requires_grad, one._version, _contents(one)) for one in model.parameters()),
    ]


def _contents(weight: torch.Tensor) -> object:
    """An offloaded weight can only be replaced, and to sum it would be to read it."""
    return id(weight) if isinstance(weight, Offloaded) else str(weight.detach().sum().item())


def _forget() -> None:
    if _resident:
        _resident.clear()
        empty_device_caches()
