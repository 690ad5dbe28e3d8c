"""Lets a job start from the shards that the same job has made under another set-up.

A shard is found by a hash of all that shapes it, so the job uses the rows that are the same, and deletes the others.
"""

import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from anchorprobe.runtime.storage import replacing


def borrow(shards: Iterable[Path], folder: Path) -> list[Path]:
    """Put the shards into `folder` too, and return their paths there. Hard links take no room, where they exist."""
    folder.mkdir(parents=True, exist_ok=True)
    borrowed = {folder / shard.name: shard for shard in shards}
    for own, shard in borrowed.items():
        try:
            own.hardlink_to(shard)
        except (FileExistsError, FileNotFoundError):  # its owner may be at work
            pass
        except OSError:
            with suppress(FileNotFoundError), replacing(own) as scratch:
                shutil.copyfile(shard, scratch)
    return list(filter(Path.exists, borrowed))


def borrow_from(lenders: Iterable[Path], folder: Path) -> None:
    """The same for all shards in some folders, and in the folders inside them."""
    for lender in lenders:
        for shard in list(lender.rglob("shard-*")):
            borrow([shard], folder / shard.parent.relative_to(lender))
