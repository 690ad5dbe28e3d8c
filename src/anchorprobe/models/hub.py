"""Downloads from the Hugging Face hub, and says why it did not deliver."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from anchorprobe.errors import AnchorprobeError


def snapshot(
    repository: str, revision: str | None, wanted: list[str], ignored: list[str], is_whole: Callable[[Path], bool]
) -> Path:
    """The cache's folder with all of the repository's files that match the patterns.

    If it cannot list them, the hub's client returns whatever the cache holds. That counts only if it `is_whole`.
    """
    from huggingface_hub import hf_hub_download, list_repo_files, snapshot_download
    from huggingface_hub.utils import filter_repo_objects

    with download_errors(repository):
        folder = Path(snapshot_download(repository, revision=revision, allow_patterns=wanted, ignore_patterns=ignored))
        if not (_is_listed(repository, folder.name) or is_whole(folder)):
            names = list_repo_files(repository, revision=folder.name)  # raises what the client has kept to itself
            for name in filter_repo_objects(names, allow_patterns=wanted, ignore_patterns=ignored):
                hf_hub_download(repository, name, revision=folder.name)
    return folder


def _is_listed(repository: str, commit: str) -> bool:
    """Whether the cache has the list of files. The client has then checked the folder against it."""
    from huggingface_hub import errors, get_cached_repo_tree

    try:
        return bool(get_cached_repo_tree(repository, revision=commit))
    except errors.CachedRepoTreeNotFoundError:
        return False


@contextmanager
def download_errors(repository: str) -> Iterator[None]:
    """`hub_errors` for a download. A dataset's repository starts with `datasets/`."""
    from huggingface_hub import errors

    page = f"https://huggingface.co/{repository}"
    access = f"accept its licence at {page}, then run `hf auth login` or set HF_TOKEN"
    local = "a local copy with path or data_dir" if repository.startswith("datasets/") else "a local folder"
    advice = f"Check the id, or give {local}. If it is gated or private, {access}."
    with hub_errors(f"Cannot get {repository} from the Hugging Face hub", advice):
        try:
            yield
        except errors.GatedRepoError as error:
            raise AnchorprobeError(f"{repository} is gated: {access}.") from error
        except errors.RevisionNotFoundError as error:
            raise AnchorprobeError(f"{repository} has no such revision. Pick one at {page}/commits.") from error


@contextmanager
def hub_errors(problem: str, advice: str) -> Iterator[None]:
    """Raise any failure of the hub's client as the `problem`, with its cause. `advice` is for a refused request."""
    from huggingface_hub import errors
    from huggingface_hub.utils import httpx

    # The client raises built-in errors for a file of the wrong size, a failure in Xet, and a page that is no JSON.
    built_in = OSError, RuntimeError, ValueError
    try:
        yield
    except (httpx.HTTPError, errors.EntryNotFoundError, errors.XetDownloadError, *built_in) as error:
        if isinstance(error, OSError) and error.errno and not isinstance(error, ConnectionError | TimeoutError):
            raise  # it is of the disk, and `explain` names it
        cause = _failed_request(error) or error
        reason = str(cause).strip().partition("\n")[0] or type(cause).__name__
        raise AnchorprobeError(f"{problem} ({reason}). {advice if _is_refusal(cause) else _remedy(cause)}") from error


def hub_failed(error: BaseException) -> bool:
    """Whether the hub or the network, and not what was asked for, lies behind an error of another library."""
    return (cause := _failed_request(error)) is not None and not _is_refusal(cause)


def _failed_request(error: BaseException | None) -> BaseException | None:
    """The client's own error behind this one. `datasets` raises others in its place, with `from None`."""
    from huggingface_hub import errors
    from huggingface_hub.utils import httpx

    while error and not isinstance(error, httpx.HTTPError | errors.OfflineModeIsEnabled):
        error = error.__cause__ or error.__context__
    return error


def _status(error: BaseException) -> int | None:
    return getattr(getattr(error, "response", None), "status_code", None)


def _is_refusal(error: BaseException) -> bool:
    from huggingface_hub import errors

    status = _status(error)
    return isinstance(error, errors.HFValidationError) or (status in range(400, 500) and status not in (408, 429))


def _remedy(error: BaseException) -> str:
    from huggingface_hub import is_offline_mode

    if is_offline_mode():
        return "Offline mode is on. Unset HF_HUB_OFFLINE, and try again where the hub can be reached."
    if _status(error) == 429:
        return "The hub limits how often it is asked. Wait some minutes, or log in with `hf auth login`, and try again."
    return "Check the network, any proxy and HF_ENDPOINT, and try again: the hub may be down for a while."
