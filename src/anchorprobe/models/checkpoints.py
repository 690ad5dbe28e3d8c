"""Finds a model on the hub or in a folder, pins its revision, and downloads it. Later stages work offline."""

import json
import math
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from anchorprobe.engine.model.weight_files import has_weights, require_shards
from anchorprobe.errors import AnchorprobeError
from anchorprobe.models.hub import download_errors, snapshot
from anchorprobe.models.local import CONFIGS, SMALL_FILES, local_folder
from anchorprobe.runtime.storage import StrPath, read_json, write_json

# Some repositories hold the same weights again in their maker's own layout.
_OTHER_LAYOUTS = ["*/*", "consolidated*"]
_VOCABULARIES = ["tokenizer.*", "tekken.json", "vocab.*"]


@dataclass(frozen=True)
class Checkpoint:
    """One model at one revision, with its sizes. `preflight` makes those exact, and fills in the last fields."""

    id: str
    revision: str  # a commit on the hub, or a hash of a local folder
    local: bool
    layers: int
    width: int
    parameters: int
    max_positions: int | None
    adapter: "Checkpoint | None" = None  # a PEFT adapter that is merged in; its sizes are the base model's
    backend: str = "tree"
    default_cut_only: bool = False
    quantisation: str | None = None  # as in "bitsandbytes, 4 bits"
    weight_bits: int | None = None  # if it stays quantised in memory

    @property
    def folder(self) -> Path:
        if self.local:
            return Path(self.id).expanduser()
        from huggingface_hub import try_to_load_from_cache

        found = (try_to_load_from_cache(self.id, name, revision=self.revision) for name in CONFIGS)
        if not (cached := next((path for path in found if isinstance(path, str)), None)):
            raise AnchorprobeError(
                f"{self.id} is not in this machine's Hugging Face cache. Point HF_HOME at the cache that has it, "
                "or run again with `--forcerun download_weights`."
            )
        return Path(cached).parent

    @property
    def adapter_folder(self) -> Path | None:
        return self.adapter.folder if self.adapter else None

    @property
    def tokenizer_folder(self) -> Path:
        own = self.adapter_folder
        return own if own and (own / "tokenizer.json").exists() else self.folder

    @property
    def parts(self) -> list["Checkpoint"]:
        return [self, self.adapter] if self.adapter else [self]

    @property
    def is_here(self) -> bool:
        """Whether all of its weights are on this machine."""
        try:
            return all(has_weights(part.folder) for part in self.parts)
        except AnchorprobeError:
            return False

    @property
    def adapts_vocabulary(self) -> bool:
        """Whether it has an adapter on this machine that changes the embedding or the LM head."""
        from safetensors import SafetensorError, safe_open

        with suppress(AnchorprobeError, OSError, SafetensorError):
            if folder := self.adapter_folder:
                with safe_open(folder / "adapter_model.safetensors", "np") as file:
                    return any(re.search("embed|lm_head|wte", name) for name in file.keys())  # noqa: SIM118
        return False

    @property
    def was_run_wrongly(self) -> bool:
        """Whether it is on this machine, and of a kind whose results in formats 1 and 2 may be wrong."""
        with suppress(AnchorprobeError, OSError):
            kinds = r'"(enable_moe_block": true|index_topk|longrope"|su"|llama4)'
            return bool(re.search(kinds, (self.folder / "config.json").read_text(encoding="utf-8")))
        return False

    def states_other_dtype(self, dtype: str) -> bool:
        """Whether it is on this machine, in bitsandbytes' 4 bits, and was saved with another type than `dtype`."""
        with suppress(AnchorprobeError, OSError):
            config = json.loads((self.folder / "config.json").read_bytes())
            if (stated := config.get("quantization_config") or {}).get("load_in_4bit"):
                saved = config.get("dtype") or config.get("torch_dtype")
                return {saved, stated.get("bnb_4bit_compute_dtype", "float32")} != {dtype}
        return False

    def require_folders(self, advice: str = "Put it back, or correct the model's id") -> None:
        for part in self.parts:
            if part.local and not part.folder.is_dir():
                raise AnchorprobeError(f"There is no model at {part.id}. {advice}.")

    def save(self, path: StrPath) -> None:
        write_json(path, asdict(self))

    @classmethod
    def load(cls, path: StrPath) -> "Checkpoint":
        stored = {name: value for name, value in read_json(path).items() if name in cls.__dataclass_fields__}
        adapter = stored.pop("adapter", None)
        return cls(**stored, adapter=cls(**adapter) if adapter else None)


def stored_parts(path: Path) -> dict[str, Checkpoint]:
    """The model and its adapter by id, from the model.json of an earlier run. Empty if there is none."""
    return {part.id: part for part in Checkpoint.load(path).parts} if path.exists() else {}


def resolve(
    id: str,
    revision: str | None,
    adapter: str | None = None,
    adapter_revision: str | None = None,
    identify: Callable[[Path], str] = lambda folder: "local",
) -> Checkpoint:
    """Find a model, pin its revision and read its sizes. Only its config and tokenizer are downloaded.

    `id` may itself be an adapter, which names its base model. `identify` gives the revision of a local folder.
    """
    folder, pinned, local = _locate(id, revision, identify)
    if (folder / "config.json").exists():
        base = _describe(id, pinned, local, folder)
        if not adapter:
            return base
        folder, pinned, local = _locate(adapter, adapter_revision, identify)
        _adapter_config(adapter, folder)
        return replace(base, adapter=replace(base, id=adapter, revision=pinned, local=local))
    stated = _adapter_config(id, folder)
    if adapter or not stated.get("base_model_name_or_path"):
        raise AnchorprobeError(f"{id} is an adapter. Give its base model as `id`, and the adapter as `adapter`.")
    return resolve(stated["base_model_name_or_path"], stated.get("revision"), id, pinned, identify)


def _locate(model_id: str, revision: str | None, identify: Callable[[Path], str]) -> tuple[Path, str, bool]:
    """The folder with its small files, its revision, and whether it is local."""
    if local := local_folder(model_id):
        require_shards(local)
        return local, identify(local), True
    from huggingface_hub import errors, hf_hub_download

    with download_errors(model_id):
        try:
            config = hf_hub_download(model_id, "config.json", revision=revision)
        except errors.EntryNotFoundError as first:  # also if the hub cannot be reached
            try:
                config = hf_hub_download(model_id, "adapter_config.json", revision=revision)
            except errors.RemoteEntryNotFoundError:
                raise first from first.__cause__  # which says why there was no config.json
    commit = Path(config).parent.name
    return snapshot(model_id, commit, SMALL_FILES, _OTHER_LAYOUTS, _is_whole), commit, False


def _is_whole(folder: Path) -> bool:
    """Whether a cached model can be run, as far as its own files tell. An adapter needs no tokenizer."""
    has_tokenizer = any(any(folder.glob(pattern)) for pattern in _VOCABULARIES)
    return has_weights(folder) and (has_tokenizer or not (folder / "config.json").exists())


def _adapter_config(adapter_id: str, folder: Path) -> dict[str, Any]:
    try:
        return json.loads((folder / "adapter_config.json").read_bytes())
    except (OSError, ValueError) as error:
        raise AnchorprobeError(f"{adapter_id} has no readable adapter_config.json. Give a PEFT adapter.") from error


def fetch(checkpoint: Checkpoint) -> Checkpoint:
    """Download the model if it is not on this machine. For use outside the workflow, where no rule has done so."""
    checkpoint.require_folders("Say where it is now, with `model=` or --model")
    try:
        _download(checkpoint)  # also completes a download that was interrupted
    except AnchorprobeError:
        if not checkpoint.is_here:
            raise
    return checkpoint


def download_weights(checkpoint: Checkpoint, output: StrPath) -> None:
    """Fetch the weights into the Hugging Face cache, and list their files in `output`."""
    checkpoint.require_folders()
    _download(checkpoint)
    for part in checkpoint.parts:
        require_shards(part.folder)
        if not has_weights(part.folder):
            raise AnchorprobeError(
                f"{part.id} has no safetensors weights, and pickled ones are never loaded. Use a revision that "
                "has them, or convert the model with save_pretrained and give that folder as its id."
            )
    files = {file.name: file.stat().st_size for file in sorted(checkpoint.folder.glob("*.safetensors"))}
    write_json(output, {"id": checkpoint.id, "revision": checkpoint.revision, "bytes": files})


def _download(checkpoint: Checkpoint) -> None:
    for part in checkpoint.parts:
        if not part.local:
            snapshot(part.id, part.revision, [*SMALL_FILES, "*.safetensors"], _OTHER_LAYOUTS, _is_whole)


def _describe(model_id: str, revision: str, local: bool, folder: Path) -> Checkpoint:
    try:
        config = json.loads((folder / "config.json").read_bytes())
    except ValueError as error:
        raise AnchorprobeError(f"{folder / 'config.json'} is not valid JSON ({error}). Restore it.") from error
    config = {**config, **config.get("text_config", {})}

    def first(*names: str) -> Any:
        return next((config[name] for name in names if isinstance(config.get(name), int) and config[name]), None)

    layers, width = first("num_hidden_layers", "n_layer", "n_layers"), first("hidden_size", "n_embd", "dim", "d_model")
    parameters = 0
    for path in folder.glob("*.safetensors") if local else ():
        from safetensors import SafetensorError, safe_open

        with suppress(SafetensorError), safe_open(path, "np") as file:  # a damaged file is named when it is loaded
            parameters += sum(math.prod(file.get_slice(name).get_shape()) for name in file.keys())  # noqa: SIM118
    positions = first("max_position_embeddings", "n_positions")
    return Checkpoint(model_id, revision, local, layers or 1, width or 1, parameters, positions)
