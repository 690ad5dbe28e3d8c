"""Detectors on the Hugging Face hub. An upload holds numbers and settings, and none of its maker's text or paths."""

import re
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from anchorprobe.config.prompt import PromptOptions
from anchorprobe.detectors.saved import Description
from anchorprobe.errors import AnchorprobeError
from anchorprobe.models.checkpoints import Checkpoint
from anchorprobe.models.hub import hub_errors, snapshot
from anchorprobe.runtime.storage import StrPath, digest

NEEDED_FILES = ["detector.json", "detector.safetensors"]
FILES = [*NEEDED_FILES, "card.md", "plugins/*.json", "plugins/*.safetensors"]
PROMPT_TEXTS = ["template", "examples", "instruction", "system"]
LOCAL = "(a local model)"
_FRONT_MATTER = "---\nlibrary_name: anchorprobe\ntags: [hallucination-detection]\n---\n\n"


def detector_folder(name: StrPath, revision: str | None) -> Path:
    """The folder of that name or, for a hub id that is no folder here, a copy of that repository's detector."""
    folder = Path(name).expanduser()
    is_id = isinstance(name, str) and re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name)
    if not is_id or (revision is None and folder.exists()):
        if revision is not None:
            raise AnchorprobeError(f"{name} is no hub id such as USER/NAME, and so has no revision. Leave that out.")
        return folder
    try:
        return snapshot(str(name), revision, FILES, [], lambda copy: all((copy / one).exists() for one in NEEDED_FILES))
    except AnchorprobeError as error:
        if revision is not None:
            raise
        raise AnchorprobeError(f"There is no folder {folder.absolute()}. {error}") from error


def for_upload(about: Description, include_prompt: bool) -> Description:
    """The description without datasets' names, local paths and, unless it is the default or included, the prompt."""
    if about.spans.extractor:
        raise AnchorprobeError(
            "This detector needs your LLM extractor, whose address would be uploaded with it. Train one without."
        )
    datasets = about.trained_on["datasets"]
    sources = {
        f"dataset {number}": "not named" for number in range(1, 1 + len(datasets if isinstance(datasets, dict) else ""))
    }
    changes: dict[str, Any] = {"trained_on": about.trained_on | {"datasets": sources}, "model": _unnamed(about.model)}
    if about.reader:
        reader = _unnamed(about.reader)
        changes |= {"reader": reader, "spans": about.spans.model_copy(update={"reader": reader.id})}
    else:
        changes["spans"] = about.spans.model_copy(update={"reader": type(about.spans)().reader})
    usual = [PromptOptions(), PromptOptions(examples=[], instruction="")]
    own = [key for key in PROMPT_TEXTS if getattr(about.prompt, key) not in (getattr(one, key) for one in usual)]
    if own and not include_prompt:
        prompt = about.prompt.model_copy(update={key: getattr(usual[0], key) for key in own})
        changes |= {"prompt": prompt, "empty_prompt_ids": [], "prompt_sha256": digest(about.empty_prompt_ids)}
    return about.model_copy(update=changes)


def with_prompt(about: Description, prompt: Mapping[str, Any] | None) -> Description:
    """The description with the prompt that its upload left out. `Detector` checks that it is the same."""
    if bool(about.prompt_sha256) != (prompt is not None):
        raise AnchorprobeError(
            "This detector was uploaded without its prompt. Give that as `prompt=`, with the keys of the study's "
            "section `prompt`, or ask its maker to upload it with include_prompt=True."
            if about.prompt_sha256
            else "This detector has its own prompt. Leave out `prompt=`."
        )
    try:
        return about.model_copy(update={"prompt": PromptOptions(**about.prompt.model_dump() | dict(prompt or {}))})
    except ValidationError as error:
        raise AnchorprobeError("Correct the prompt's {loc}: {msg}.".format(**error.errors()[0])) from None


def upload(repo_id: str, write: Callable[[Path], None], private: bool, token: str | None) -> str:
    """Upload what `write` puts into a folder, with its card as the front page. Return the commit."""
    from huggingface_hub import CommitOperationAdd, HfApi

    api = HfApi(token=token)
    advice = "Check the name, and log in with `hf auth login` or a `token` that may write there."
    with tempfile.TemporaryDirectory() as scratch:
        write(folder := Path(scratch))
        for card in folder.glob("card.md"):
            (folder / "README.md").write_text(_FRONT_MATTER + card.read_text(encoding="utf-8"), encoding="utf-8")
        files = (path for pattern in [*FILES, "README.md"] for path in folder.glob(pattern))
        added = [CommitOperationAdd(path.relative_to(folder).as_posix(), path) for path in files]
        with hub_errors(f"Cannot upload to {repo_id}", advice):
            repo_id = api.create_repo(repo_id, private=private, exist_ok=True).repo_id
            if private and not api.repo_info(repo_id).private:  # `create_repo` leaves one that exists as it is
                raise AnchorprobeError(f"{repo_id} exists and is public. Pass private=False, or choose another name.")
            return api.create_commit(repo_id, added, commit_message="Upload a detector").oid  # all at once, or none


def _unnamed(model: Checkpoint) -> Checkpoint:
    return replace(model, id=LOCAL if model.local else model.id, adapter=model.adapter and _unnamed(model.adapter))
