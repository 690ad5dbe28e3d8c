"""A detector on disk: `detector.json` says what it is for, and `detector.safetensors` holds its numbers."""

import json
from typing import TypeVar

from pydantic import BaseModel, JsonValue, ValidationError
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file

from anchorprobe.config.options import Dtype, Site, SpanOptions, Token
from anchorprobe.config.paths import DetectorPaths
from anchorprobe.config.prompt import PromptOptions
from anchorprobe.detectors.method import Kind, Weights
from anchorprobe.errors import AnchorprobeError
from anchorprobe.models.checkpoints import Checkpoint
from anchorprobe.models.revisions import unpinned
from anchorprobe.runtime.storage import FORMAT, check_format, digest, file_digest, refuse_gap, write_json
from anchorprobe.runtime.tensors import save_tensors


class _Saved(BaseModel):
    tensors_sha256: str = ""


Saved = TypeVar("Saved", bound=_Saved)


class Description(_Saved):
    """All that is needed to ask the model as the study did, and to know that it is the same model."""

    model: Checkpoint
    dtype: Dtype
    prompt: PromptOptions
    empty_prompt_ids: list[int]  # what the model's tokenizer makes of the prompt
    end_ids: list[int]
    spans: SpanOptions
    reader: Checkpoint | None
    site: Site | None  # of the plain probe, which a detector of long answers lacks
    token: Token | None
    layer: int | None
    renormalise: bool
    seed: int
    methods: list[str]
    trained_on: dict[str, JsonValue]
    passages: bool = False  # whether its questions came with any
    token_layers: list[int] = []  # those that it reads at every token, if it was trained on spans
    prompt_sha256: str | None = None  # of the prompt and its ids, if they were left out of an upload
    config: dict[str, JsonValue] = {}  # what `arithmetic_of` gives for the model. Earlier releases stored none

    @property
    def kind(self) -> Kind:
        return "long" if self.token_layers else "short"


class Addition(_Saved):
    """Describes the weights of a plugin's method. It names no code, so that opening a detector can never run any."""

    detector_sha256: str  # of the tensors of the detector that it belongs to
    plugin_sha256: str  # of the source that fitted it


def save_detector(paths: DetectorPaths, description: Description, weights: Weights) -> None:
    _save(paths, "", description, weights)


def save_addition(paths: DetectorPaths, method: str, weights: Weights, detector: Description, source: str) -> None:
    _save(paths, method, Addition(detector_sha256=detector.tensors_sha256, plugin_sha256=source), weights)


def load_detector(paths: DetectorPaths) -> tuple[Description, Weights]:
    if not paths.description().is_file():
        raise AnchorprobeError(
            f"There is no {paths.description().name} in {paths.folder}. Give a folder like "
            "results/detectors/MODEL/DATASET. One that no longer fits its study is under results/outdated."
        )
    about, weights = _load(paths, "", Description)
    if "probe" in weights and about.layer not in _layers_of_probe(weights):  # for a description without a hash
        raise _damaged(paths, f"its probe is not that of layer {about.layer}")
    return about, weights


def load_addition(paths: DetectorPaths, method: str, detector: Description) -> tuple[Addition, Weights]:
    if paths.description(method).is_file():
        addition, weights = _load(paths, method, Addition)
        if addition.detector_sha256 == detector.tensors_sha256:
            return addition, weights
    raise AnchorprobeError(
        f"The detector in {paths.folder} was not trained with the method {method}. Run its study with that plugin, "
        "and copy the detector's whole folder."
    )


def _save(paths: DetectorPaths, method: str, about: _Saved, weights: Weights) -> None:
    """Each file holds the other's hash, so neither can be edited, nor lose its hash, unnoticed."""
    tensors, stored = paths.tensors(method), {"format": FORMAT} | about.model_dump(mode="json")
    own = {name: tensor.detach().cpu().clone().contiguous() for name, tensor in weights.items()}
    save_tensors(tensors, own, description=_hash(stored))
    write_json(paths.description(method), stored | {"tensors_sha256": file_digest(tensors)})


def _load(paths: DetectorPaths, method: str, kind: type[Saved]) -> tuple[Saved, Weights]:
    description, tensors = paths.description(method), paths.tensors(method)
    try:
        stored = check_format(json.loads(description.read_bytes()), description)
        refuse_gap(stored, description)
        about = kind.model_validate(stored)
        if file_digest(tensors) != about.tensors_sha256:
            raise ValueError(f"{tensors.name} is not the file that was saved with {description.name}")
        with safe_open(tensors, "pt") as file:
            if (file.metadata() or {}).get("description") not in (None, _hash(stored)):
                raise ValueError(f"{description.name} has been edited since it was saved")
        if stored["format"] == 1 and isinstance(about, Description):  # it may have hashed dates, which no copy keeps
            about.model, about.reader = unpinned(about.model), about.reader and unpinned(about.reader)
        return about, load_file(tensors)
    except ValidationError as error:
        reason = "{loc}: {msg}".format(**error.errors()[0])
    except (OSError, ValueError, TypeError, RecursionError, SafetensorError) as error:
        reason = str(error)
    raise _damaged(paths, reason)


def _damaged(paths: DetectorPaths, reason: str) -> AnchorprobeError:
    return AnchorprobeError(f"The detector in {paths.folder} is damaged ({reason}). Copy its whole folder again.")


def _hash(stored: dict[str, JsonValue]) -> str:
    return digest({key: value for key, value in stored.items() if key != "tensors_sha256"})


def _layers_of_probe(weights: Weights) -> list[int]:
    return [layer for layer, own in enumerate(weights["layers.weight"]) if own.equal(weights["probe"][:-1])]
