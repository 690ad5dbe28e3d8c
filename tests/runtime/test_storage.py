"""Whole files, versions and shards."""

import errno
import fcntl
import os
import subprocess
import sys

import pandas as pd
import pytest

from anchorprobe.errors import AnchorprobeError
from anchorprobe.runtime import storage
from anchorprobe.runtime.shards import SHARD_ROWS, Shards

ROWS = list(range(2 * SHARD_ROWS + 10))


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    storage.write_json(tmp_path / "a.json", {"value": 1})
    with pytest.raises(OSError, match="full"), storage.replacing(tmp_path / "a.json") as scratch:
        scratch.write_text("{")
        raise OSError(errno.ENOSPC, "full")
    assert storage.read_json(tmp_path / "a.json")["value"] == 1
    assert [path.name for path in tmp_path.iterdir()] == ["a.json"]


WRITE = """
import sys
from anchorprobe.runtime.storage import replacing
with replacing(sys.argv[1]) as scratch:
    scratch.write_text("theirs")
    print(flush=True)
    sys.stdin.read()
"""


@pytest.mark.parametrize("killed", [False, True])
def test_another_writers_scratch_file_is_deleted_only_if_it_was_killed(tmp_path, killed):
    target = tmp_path / "scores [1].csv"
    (tmp_path / ".scores [1].csv.0123abcd.partial").write_text("left without a marker")
    with subprocess.Popen([sys.executable, "-c", WRITE, target], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as job:
        job.stdout.readline()
        if killed:
            job.kill()
            job.wait()
        with storage.replacing(target) as scratch:
            scratch.write_text("ours")
    assert target.read_text() == ("ours" if killed else "theirs") and list(tmp_path.iterdir()) == [target]


def test_without_locks_only_old_scratch_files_are_deleted(tmp_path, monkeypatch):
    def flock(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(fcntl, "flock", flock)
    (old := tmp_path / ".a.json.0123abcd.partial").touch()
    os.utime(old, (0, 0))
    with storage.replacing(tmp_path / "a.json") as scratch:
        scratch.write_text("slow")
        storage.write_json(tmp_path / "a.json", {})
    assert [path.read_text() for path in tmp_path.iterdir()] == ["slow"]


def test_newer_foreign_and_damaged_files_are_refused(tmp_path, monkeypatch):
    table = pd.DataFrame({"a": [1]})
    table.to_parquet(tmp_path / "foreign")
    with monkeypatch.context() as patch:
        patch.setattr(storage, "FORMAT", storage.FORMAT + 1)
        storage.write_table(tmp_path / "newer", table)
    (tmp_path / "damaged").write_bytes((tmp_path / "newer").read_bytes()[:100])
    for name, message in [("foreign", "not written by"), ("newer", "Upgrade anchorprobe"), ("damaged", "Delete it")]:
        with pytest.raises(AnchorprobeError, match=message):
            storage.read_table(tmp_path / name)


def test_text_in_a_csv_stays_text(tmp_path):
    table = pd.DataFrame({"model": ["NA", "007"], "note": ["=1+1", "@cmd"], "delta_p": [-1.5, None]})
    storage.write_csv(tmp_path / "a.csv", table)
    assert (tmp_path / "a.csv").read_text() == "model,note,delta_p\nNA,'=1+1,-1.5\n007,'@cmd,\n"
    assert list(storage.read_csv(tmp_path / "a.csv").model) == ["NA", "007"]


def doubling(computed, fail_at=None):
    def compute(block):
        if block[0] == fail_at:
            raise KeyboardInterrupt
        computed.extend(block)
        return [2 * row for row in block]

    return compute


def test_an_interrupted_job_goes_on_after_its_last_shard(tmp_path):
    computed = []
    with pytest.raises(KeyboardInterrupt):
        Shards(tmp_path).map(ROWS, doubling(computed, fail_at=SHARD_ROWS), ["settings"])
    (tmp_path / ".shard-left.json.0123abcd.partial").write_text("{")
    assert Shards(tmp_path).map(ROWS, doubling(computed), ["settings"]) == [2 * row for row in ROWS]
    assert computed == ROWS and len(list(tmp_path.iterdir())) == 3


def test_a_shard_is_reused_only_for_the_same_rows_and_settings(tmp_path):
    Shards(tmp_path).map(ROWS, doubling([]), ["settings"])
    Shards(tmp_path).map([*ROWS, -1], doubling(more := []), ["settings"])
    assert more == [-1]
    Shards(tmp_path).map(ROWS, doubling(other := []), ["other settings"])
    assert other == ROWS and len(list(tmp_path.iterdir())) == 3
