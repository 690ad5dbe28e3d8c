"""Holds a local model to the revision that its results are stored under. A commit on the hub cannot change."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from anchorprobe.errors import AnchorprobeError
from anchorprobe.models.checkpoints import Checkpoint
from anchorprobe.models.local import UNPINNED, file_states, has_revision

REMEDY = "Put its files back, or run the study again to compute its results for the model as it is now"


def unpinned(checkpoint: Checkpoint) -> Checkpoint:
    """The checkpoint with whatever its local folders hold now, for a caller that checks it by other means."""
    revision = UNPINNED if checkpoint.local else checkpoint.revision
    return replace(checkpoint, revision=revision, adapter=checkpoint.adapter and unpinned(checkpoint.adapter))


@contextmanager
def at_revision(checkpoint: Checkpoint, remedy: str = REMEDY) -> Iterator[None]:
    """Raise unless the files that the block reads of the model and its adapter are those of their revisions."""
    checkpoint.require_folders()
    before = {part: file_states(part.folder) for part in checkpoint.parts if part.local}
    for part in before:
        if not has_revision(part.folder, part.revision):
            raise AnchorprobeError(
                f"The files in {part.id} have changed, and are no longer those of revision {part.revision[:12]}. "
                f"{remedy}."
            )
    try:
        yield
    finally:  # a file that is half written also makes the block fail, with a message that would mislead
        for part, states in before.items():
            if file_states(part.folder) != states:
                raise AnchorprobeError(
                    f"The files in {part.id} changed while they were being read. Start again, with a copy of the "
                    "model that nothing writes to."
                )
