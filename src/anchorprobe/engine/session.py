"""A model that is loaded, and checked, only when a job turns out to have work for it."""

from functools import cached_property
from typing import Any

from anchorprobe.checkpoints import Checkpoint
from anchorprobe.engine.core import Engine
from anchorprobe.engine.loading import choose_device, load_model, resolve_dtype
from anchorprobe.engine.selfcheck import check_engine
from anchorprobe.options import ComputeOptions


class Session:
    def __init__(
        self,
        checkpoint: Checkpoint,
        dtype: str,
        compute: ComputeOptions,
        decoding: bool = False,
        gradients: bool = False,
    ) -> None:
        self.checkpoint = checkpoint
        self.device = choose_device(compute.device)
        self.dtype = resolve_dtype(dtype, self.device)
        self._batch_tokens = compute.batch_tokens
        self._use: dict[str, Any] = {"decoding": decoding, "gradients": gradients}

    @property
    def identity(self) -> dict[str, str]:
        """All that the model's outputs depend on, rounding aside."""
        identity = {"model_id": self.checkpoint.id, "revision": self.checkpoint.revision, "dtype": self.dtype}
        adapter = self.checkpoint.adapter
        return identity | ({"adapter": f"{adapter.id}@{adapter.revision}"} if adapter else {})

    @cached_property
    def engine(self) -> Engine:
        adapter = self.checkpoint.adapter_folder
        model = load_model(self.checkpoint.folder, self.dtype, self.device, adapter=adapter, **self._use)
        engine = Engine(model, self._batch_tokens)
        check_engine(engine)
        return engine
