"""Gives a model in a local folder a revision, as a model on the hub has one."""

import logging
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from anchorprobe.errors import AnchorprobeError
from anchorprobe.runtime.storage import digest, file_digest, read_json, write_json

log = logging.getLogger(__name__)

CONFIGS = ("config.json", "adapter_config.json")
SMALL_FILES = ["*.json", "*.txt", "*.jinja", "tokenizer.model"]
NOTICEABLE_BYTES = 2**32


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


def local_revision(folder: Path, ledger: Path) -> str:
    """A hash of the contents of the folder's files. Their dates do not count.

    Every byte counts, since an edit to one neuron changes results too. The hashes are kept in the file `ledger`, so a
    file is read again only after it was touched. The ledger may give the contents another name, as a migration does.
    """
    before = read_json(ledger) if ledger.exists() else {"files": {}, "revisions": {}}
    files = {file: file.stat() for file in model_files(folder)}
    # No program can set the time of a file's last change of status back, as it can that of its last write.
    states = {file: [status.st_size, status.st_mtime_ns, status.st_ctime_ns] for file, status in files.items()}
    hashes, revisions = dict(before["files"]), before["revisions"]
    touched = [file for file in files if hashes.get(str(file), {}).get("state") != states[file]]
    if sum(files[file].st_size for file in touched) > NOTICEABLE_BYTES:
        log.warning("Reading the weights in %s once, to tell later whether they have changed.", folder)
    with ThreadPoolExecutor(8) as pool:
        for file, found in zip(touched, pool.map(file_digest, touched), strict=True):
            hashes[str(file)] = {"state": states[file], "sha256": found}

    contents = digest([(file.name, hashes[str(file)]["sha256"]) for file in files])[:40]
    if touched:
        with suppress(OSError):  # results may be read-only
            write_json(ledger, {"files": hashes, "revisions": revisions})
    return revisions.get(contents, contents)
