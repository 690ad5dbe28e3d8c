"""The ways to run a model that are compared: the token tree, the plain backend, and offloaded weights."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path

from transformers import AutoConfig, PreTrainedModel

from anchorprobe.engine.core import Engine
from anchorprobe.engine.model.loading import load_model
from anchorprobe.runtime.room import Room
from benchmarks.checkpoints import save_random_model
from benchmarks.gpu.models import release_memory, shape_on

# Gives an engine with the weights that a model has now, in that model's dtype.
EngineFor = Callable[[PreTrainedModel], AbstractContextManager[Engine]]
OFFLOADED_LAYERS = 3  # one stays on the card, one in host memory, and one in its file


def _on_tree(model: PreTrainedModel) -> AbstractContextManager[Engine]:
    return nullcontext(_with_backend(model, "tree"))


@contextmanager
def _on_plain(model: PreTrainedModel) -> Iterator[Engine]:
    """A hook of the user's puts any model on the plain backend."""
    with model.model.layers[0].register_forward_hook(lambda *_: None):
        yield _with_backend(model, "plain")


BACKENDS: dict[str, EngineFor] = {"tree": _on_tree, "plain": _on_plain}


def offloaded(name: str, device: str, folder: Path) -> tuple[PreTrainedModel, EngineFor]:
    """A few layers of that model with resident weights in float32, and engines that offload the same checkpoint."""
    release_memory()
    save_random_model(AutoConfig.for_model(**shape_on(device, name) | {"num_hidden_layers": OFFLOADED_LAYERS}), folder)

    def engine_for(model: PreTrainedModel) -> AbstractContextManager[Engine]:
        billions = 1.5 * sum(weight.numel() for weight in model.model.layers[0].parameters()) / 1e9
        room = Room(device_gb=billions * model.dtype.itemsize, host_gb=billions * 2)
        return _on_tree(load_model(folder, str(model.dtype).removeprefix("torch."), device, gradients=True, room=room))

    return load_model(folder, "float32", "cuda:0" if device == "cuda" else device, gradients=True), engine_for


def _with_backend(model: PreTrainedModel, backend: str) -> Engine:
    """An engine whose self-check fails on the token tree takes the plain backend, which would hide the fault."""
    engine = Engine(model)
    if engine.backend != backend:
        raise RuntimeError(f"The engine chose the backend {engine.backend}, and not {backend}.")
    return engine
