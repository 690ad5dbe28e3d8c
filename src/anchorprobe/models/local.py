"""Gives a model in a local folder a revision, as a model on the hub has one."""

import json
import logging
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

from anchorprobe.errors import AnchorprobeError
from anchorprobe.runtime.storage import digest, file_digest, read_json, write_json

log = logging.getLogger(__name__)

CONFIGS = ("config.json", "adapter_config.json")
SMALL_FILES = ["*.json", "*.txt", "*.jinja", "tokenizer.model"]
NOTICEABLE_BYTES = 2**32
UNPINNED = "local"  # the revision of a folder whose contents were not recorded


def local_folder(model_id: str) -> Path | None:
    """The model's folder, or None if the id is one on the hub. A folder that holds no model is refused."""
    folder = Path(model_id).expanduser()
    if not folder.is_dir():
        if model_id.startswith((".", "/", "~")) or model_id.count("/") > 1:
            raise AnchorprobeError(f"There is no model folder at {folder.absolute()}. Correct the model's id.")
        return None
    if not any((folder / name).is_file() for name in CONFIGS) or not any(folder.glob("*.safetensors")):
        raise AnchorprobeError(
            f"{folder} lacks config.json or weights in safetensors files. Save the model and its tokenizer there "
            "with save_pretrained. Pickled weights (.bin, .pt) are never loaded."
        )
    return folder


def model_files(folder: Path) -> list[Path]:
    return sorted({file for pattern in [*SMALL_FILES, "*.safetensors"] for file in folder.glob(pattern)})


def file_states(folder: Path) -> dict[Path, list[int]]:
    """No program can set the time of a file's last change of status back, as it can that of its last write."""
    files = {file: file.stat() for file in model_files(folder.resolve())}
    return {file: [status.st_size, status.st_mtime_ns, status.st_ctime_ns] for file, status in files.items()}


def local_revision(folder: Path, ledger: Path) -> str:
    """A hash of the contents of the folder's files. Their dates do not count.

    Every byte counts, since an edit to one neuron changes results too. The hashes are kept in a study's file `ledger`,
    so a file is read again only after it was touched. The ledger may give the contents another name, as a migration
    does. Both are copied to this user's ledger of the folder, where `has_revision` finds them.
    """
    before, users = read_json(ledger) if ledger.exists() else {"files": {}, "revisions": {}}, _users_ledger(folder)
    contents, hashes = _contents(folder, before, users)
    revision = before["revisions"].get(contents, contents)
    _update(ledger, before, files=before["files"] | hashes)
    _update(_users_path(folder), users, files=hashes, names=users["names"] | {revision: contents})
    return revision


def has_revision(folder: Path, revision: str) -> bool:
    """Whether the folder's files are those to which `local_revision` gave that name."""
    users = _users_ledger(folder)
    # Format 1 named a folder by its files' sizes and dates, which must do until a migration has given them a hash.
    dated = digest([(file.name, *state[:2]) for file, state in file_states(folder).items()])[:40]
    if revision == UNPINNED or (revision == dated and revision not in users["names"]):
        return True
    contents, hashes = _contents(folder, users)
    _update(_users_path(folder), users, files=hashes)
    return contents == users["names"].get(revision, revision)


def _contents(folder: Path, *ledgers: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """The hash of all files, and a ledger's entry for each. Only those that no ledger has as they are now are read."""
    states = {str(file): state for file, state in file_states(folder).items()}
    known = {
        file: one for ledger in ledgers for file, one in ledger["files"].items() if one["state"] == states.get(file)
    }
    touched = [file for file in states if file not in known]
    if sum(states[file][0] for file in touched) > NOTICEABLE_BYTES:
        log.warning("Reading the weights in %s once, to tell whether they have changed.", folder)
    with ThreadPoolExecutor(8) as pool:
        for file, found in zip(touched, pool.map(file_digest, touched), strict=True):
            known[file] = {"state": states[file], "sha256": found}
    return digest([(Path(file).name, known[file]["sha256"]) for file in states])[:40], known


def _users_path(folder: Path) -> Path:
    """In the Hugging Face cache, which the jobs of a cluster share, and which a detector finds without its study."""
    from huggingface_hub.constants import HF_ASSETS_CACHE

    return Path(HF_ASSETS_CACHE, "anchorprobe", f"{digest(str(folder.resolve()))[:32]}.json")


def _users_ledger(folder: Path) -> dict[str, Any]:
    with suppress(OSError, ValueError):
        return json.loads(_users_path(folder).read_bytes())
    return {"files": {}, "names": {}}


def _update(path: Path, ledger: dict[str, Any], **changes: Any) -> None:
    if ledger | changes != ledger:
        with suppress(OSError):  # results and caches may be read-only
            write_json(path, ledger | changes)
