"""A model that is loaded, and checked, only when a job turns out to have work for it."""

from functools import cached_property

from anchorprobe.config.options import ComputeOptions
from anchorprobe.engine.core import Engine
from anchorprobe.engine.model.loading import choose_device
from anchorprobe.models.checkpoints import Checkpoint
from anchorprobe.models.placement import ROWS, ROWS_ON_GPU
from anchorprobe.models.preflight import loaded_dtype
from anchorprobe.models.resident import checked_model, resident_model
from anchorprobe.runtime.room import Room


class Session:
    """`decoding` and `gradients` say what the model will be used for, which decides its fastest layout on a CPU.

    With a `job`, the model stays in the process for the next one. With a `room`, its weights are offloaded.
    """

    def __init__(
        self,
        checkpoint: Checkpoint,
        dtype: str,
        compute: ComputeOptions,
        decoding: bool = False,
        gradients: bool = False,
        job: object = None,
        room: Room | None = None,
    ) -> None:
        self.checkpoint = checkpoint
        self.device = choose_device(compute.device)
        self.dtype = loaded_dtype(checkpoint, dtype, self.device)
        self._batch_tokens, self._decoding, self._gradients = compute.batch_tokens, decoding, gradients
        self._job, self.room = job, room

    @property
    def identity(self) -> dict[str, str]:
        """All that the model's outputs depend on, rounding aside."""
        identity = {"model_id": self.checkpoint.id, "revision": self.checkpoint.revision, "dtype": self.dtype}
        adapter = self.checkpoint.adapter
        if self.checkpoint.adapts_vocabulary:  # shards of format 1 merged these wrongly, and must not be found
            identity["merged"] = "untied"
        if self.checkpoint.was_run_wrongly:  # likewise
            identity["engine"] = "3"
        if self.checkpoint.states_other_dtype(self.dtype):  # shards without this key were computed in that other one
            identity["compute_dtype"] = self.dtype
        return identity | ({"adapter": f"{adapter.id}@{adapter.revision}"} if adapter else {})

    @property
    def rows_at_once(self) -> int:
        """How many answers are generated side by side."""
        return ROWS_ON_GPU if self.room and self.device.startswith("cuda") else ROWS

    @property
    def backend(self) -> str:
        """The one that has run, or that would."""
        return self.engine.backend if "engine" in vars(self) else self.checkpoint.backend

    @cached_property
    def engine(self) -> Engine:
        wanted = self.checkpoint, self.dtype, self.device, self.room, self._decoding, self._gradients
        model = resident_model(*wanted, self._job) if self._job else checked_model(*wanted)
        return Engine.of_checked(model, self._batch_tokens)
