"""Finds a model on the hub or in a folder, pins its revision, and downloads it. Later stages work offline."""

import json
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from anchorprobe.errors import AnchorprobeError
from anchorprobe.storage import StrPath, digest, read_json, write_json

_SMALL_FILES = ["*.json", "*.txt", "*.jinja", "tokenizer.model"]
# Some repositories hold the same weights again in their maker's own layout.
_OTHER_LAYOUTS = ["*/*", "consolidated*"]


@dataclass(frozen=True)
class Checkpoint:
    id: str
    revision: str  # a commit on the hub, or a fingerprint of a local folder
    local: bool
    layers: int
    width: int
    parameters: int  # estimated from the config
    max_positions: int | None

    @property
    def folder(self) -> Path:
        if self.local:
            return Path(self.id).expanduser()
        from huggingface_hub import try_to_load_from_cache

        cached = try_to_load_from_cache(self.id, "config.json", revision=self.revision)
        if not isinstance(cached, str):
            raise AnchorprobeError(
                f"{self.id} is not in this machine's Hugging Face cache. Point HF_HOME at the cache that has it, "
                "or run again with `--forcerun download_weights`."
            )
        return Path(cached).parent

    @property
    def is_here(self) -> bool:
        """Whether its weights are on this machine."""
        try:
            return any(self.folder.glob("*.safetensors"))
        except AnchorprobeError:
            return False

    def save(self, path: StrPath) -> None:
        write_json(path, asdict(self))

    @classmethod
    def load(cls, path: StrPath) -> "Checkpoint":
        stored = read_json(path)
        return cls(**{name: stored[name] for name in cls.__dataclass_fields__})


def fingerprint(model_id: str) -> str | None:
    """Changes whenever a local model's files do. None for a model on the hub."""
    folder = Path(model_id).expanduser()
    if not folder.is_dir():
        if model_id.startswith((".", "/", "~")) or model_id.count("/") > 1:
            raise AnchorprobeError(f"There is no model folder at {folder.absolute()}. Correct the model's id.")
        return None
    if not (folder / "config.json").is_file() or not any(folder.glob("*.safetensors")):
        raise AnchorprobeError(
            f"{folder} lacks config.json or weights in safetensors files. Save the model and its tokenizer there "
            "with save_pretrained. Pickled weights (.bin, .pt) are never loaded."
        )
    files = sorted(file for pattern in [*_SMALL_FILES, "*.safetensors"] for file in folder.glob(pattern))
    return digest([(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files])[:40]


def resolve(model_id: str, revision: str | None) -> Checkpoint:
    """Fetch the config and tokenizer, which are small, so that a model that cannot be had fails at once."""
    if local_revision := fingerprint(model_id):
        return _describe(model_id, local_revision, True, Path(model_id).expanduser())
    from huggingface_hub import hf_hub_download, snapshot_download

    with hub_errors(model_id):
        folder = Path(hf_hub_download(model_id, "config.json", revision=revision)).parent
        snapshot_download(model_id, revision=folder.name, allow_patterns=_SMALL_FILES, ignore_patterns=_OTHER_LAYOUTS)
    return _describe(model_id, folder.name, False, folder)


def fetch(checkpoint: Checkpoint) -> Checkpoint:
    """For use outside the workflow, where no rule has downloaded the model."""
    if checkpoint.local and not checkpoint.is_here:
        raise AnchorprobeError(f"There is no model at {checkpoint.id}. Put it there, or say where it is now.")
    try:
        _download(checkpoint)  # also completes a download that was interrupted
    except AnchorprobeError:
        if not checkpoint.is_here:
            raise
    return checkpoint


def download_weights(checkpoint: Checkpoint, output: StrPath) -> None:
    _download(checkpoint)
    files = {file.name: file.stat().st_size for file in sorted(checkpoint.folder.glob("*.safetensors"))}
    if not files:
        raise AnchorprobeError(
            f"{checkpoint.id} has no safetensors weights, and pickled ones are never loaded. Use a revision that "
            "has them, or convert the model with save_pretrained and give that folder as its id."
        )
    write_json(output, {"id": checkpoint.id, "revision": checkpoint.revision, "bytes": files})


@contextmanager
def hub_errors(repository: str) -> Iterator[None]:
    """Say why the hub did not deliver. A dataset's repository starts with `datasets/`."""
    from huggingface_hub import errors

    page = f"https://huggingface.co/{repository}"
    access = f"accept its licence at {page}, then run `hf auth login` or set HF_TOKEN"
    try:
        yield
    except errors.GatedRepoError as error:
        raise AnchorprobeError(f"{repository} is gated: {access}.") from error
    except errors.RevisionNotFoundError as error:
        raise AnchorprobeError(f"{repository} has no such revision. Pick one at {page}/commits.") from error
    except (errors.HfHubHTTPError, errors.EntryNotFoundError, errors.HFValidationError) as error:
        reason = str(error.__cause__ or error).strip().splitlines()[0]
        local = "set data_dir to local copies" if repository.startswith("datasets/") else "give a local folder"
        raise AnchorprobeError(
            f"Cannot get {repository} from the Hugging Face hub ({reason}). Check the id and the network, or "
            f"{local}. If it is gated or private, {access}."
        ) from error


def _download(checkpoint: Checkpoint) -> None:
    if not checkpoint.local:
        from huggingface_hub import snapshot_download

        with hub_errors(checkpoint.id):
            snapshot_download(
                checkpoint.id,
                revision=checkpoint.revision,
                allow_patterns=[*_SMALL_FILES, "*.safetensors"],
                ignore_patterns=_OTHER_LAYOUTS,
            )


def _describe(model_id: str, revision: str, local: bool, folder: Path) -> Checkpoint:
    try:
        config = json.loads((folder / "config.json").read_bytes())
    except ValueError as error:
        raise AnchorprobeError(f"{folder / 'config.json'} is not valid JSON ({error}). Restore it.") from error
    config = {**config, **config.get("text_config", {})}

    def first(*names: str, default: Any = None) -> Any:
        return next((config[name] for name in names if isinstance(config.get(name), int) and config[name]), default)

    layers, width = first("num_hidden_layers", "n_layer", "n_layers"), first("hidden_size", "n_embd", "dim", "d_model")
    if not layers or not width:
        raise AnchorprobeError(f"The config of {model_id} states no depth or width. Use a transformers language model.")
    heads = first("num_attention_heads", "n_head", "n_heads", default=1)
    attention = 2 * first("head_dim", default=width / heads) * (heads + first("num_key_value_heads", default=heads))
    matrices = 3 if config.get("hidden_act") == "silu" or "hidden_activation" in config else 2  # gated or plain
    mlp = matrices * first("moe_intermediate_size", "intermediate_size", default=4 * width)
    embeddings = first("vocab_size", default=0) * (1 if config.get("tie_word_embeddings", True) else 2)
    experts = first("num_local_experts", "num_experts", "n_routed_experts", default=1)
    parameters = math.ceil(width * (layers * (attention + experts * mlp) + embeddings))
    return Checkpoint(
        model_id, revision, local, layers, width, parameters, first("max_position_embeddings", "n_positions")
    )
