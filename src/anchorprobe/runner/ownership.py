"""Keeps a results folder to one study, and to one run at a time."""

import os
import shlex
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from anchorprobe.config.files import read_config
from anchorprobe.errors import AnchorprobeError
from anchorprobe.runtime.storage import read_json, write_json
from anchorprobe.study.study import Study

_held = ExitStack()  # until the process ends, when the system frees the lock even after a kill


def require_own_results(study: Study, files: Sequence[Path], is_default: bool) -> None:
    """Raise if the study in `files`, or the default one, would overwrite another study's tables and report.

    Only the results of a file that has been renamed or deleted may be taken over.
    """
    paths, of_default = study.paths, False
    if paths.owner.exists():
        stored = read_json(paths.owner)
        # The folder may have moved with its study file, or without it and have left a link.
        near = [[root / name for name in stored["files"]] for root in (paths.root.resolve(), paths.root.absolute())]
        places = ([Path(os.path.normpath(path)) for path in one] for one in [*near, stored.get("places", [])])
        present = next(filter(None, ([path for path in one if path.is_file()] for one in places)), [])
        same = {owner.read_bytes() for owner in present} & {file.read_bytes() for file in files if file.is_file()}
        taken = stored["default"] != is_default or (not is_default and present and not same)
        owners, of_default = present, stored["default"]
    else:
        owners = _likely_owners(study) if is_default else []
        taken = bool(owners) or (is_default and not _stored_runs(study) <= set(study.runs_under(study.all_setups)))
    if not taken:
        return
    names = [shlex.quote(os.path.relpath(owner)) for owner in owners]
    command = " ".join(["anchorprobe run", *(f"--configfile {name}" for name in names or ["FILE"])])
    whose = f"the study in {' and '.join(names)}" if names else "another study"
    if of_default:
        command, whose = "anchorprobe run", "the default study"
    other = (
        "For the default study, choose another folder: anchorprobe run --config results_dir=demo"
        if is_default
        else f"Give this one a results_dir of its own or, if it is to take that study's place, delete {paths.owner}."
    )
    raise AnchorprobeError(
        f"{paths.root} holds the results of {whose}, which {'the default' if is_default else 'this'} study would "
        f"overwrite. To go on with that study, run: {command}\n{other}"
    )


def take_results(study: Study, files: Sequence[Path], is_default: bool) -> bool:
    """Lock the results folder for the rest of this process, and note whose results it holds. False if read-only."""
    paths = study.paths
    try:
        paths.root.mkdir(parents=True, exist_ok=True)
        _held.enter_context(FileLock(paths.lock, timeout=0, thread_local=False))
    except Timeout:
        raise AnchorprobeError(
            f"Another run is writing to {paths.root.resolve()}. Wait for it to end, or give this study a results_dir "
            "of its own."
        ) from None
    except OSError as error:
        if not os.access(paths.root, os.W_OK) and paths.root.is_dir():  # so no job can change them either
            return False
        raise AnchorprobeError(f"Cannot lock {paths.lock} ({error.strerror}). Choose another results_dir.") from error
    require_own_results(study, files, is_default)  # another run may have ended since this one was read
    names = [os.path.relpath(file.resolve(), paths.root.resolve()) for file in files]
    write_json(paths.owner, {"files": names, "places": [str(file.resolve()) for file in files], "default": is_default})
    return True


def _stored_runs(study: Study) -> set[tuple[str, str]]:
    folders = study.paths.run("*", "*").folder.relative_to(study.paths.root)
    return {(run.parent.name, run.name) for run in study.paths.root.glob(str(folders)) if run.is_dir()}


def _likely_owners(study: Study) -> list[Path]:
    """For results that do not say whose they are, a study file in the working folder that they fit, if there is one."""
    for file in sorted(Path().glob("*.y*ml")):
        with suppress(AnchorprobeError, KeyError, TypeError):
            config = read_config(file)
            here = Path(str(config.get("results_dir", "results"))).resolve() == study.paths.root.resolve()
            if here and any(model in config["models"] for model, _ in _stored_runs(study)):  # type: ignore[operator]
                return [file]
    return []
