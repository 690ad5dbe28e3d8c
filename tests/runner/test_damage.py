"""Damage anywhere in a stored file is noticed, and that part is remade or named."""

import os
from pathlib import Path

import pandas as pd
import pytest
import torch
from safetensors.torch import load_file, save_file

from anchorprobe import AnchorprobeError, Probes, Run
from anchorprobe.config.paths import StudyPaths
from anchorprobe.runner import stamps
from anchorprobe.runtime.shards import Shards
from anchorprobe.runtime.storage import read_table, write_json, write_table

RUN = "runs/one/mine"


def flip_a_bit(path, at):
    """The file keeps its size and date."""
    before, data = path.stat(), bytearray(path.read_bytes())
    data[at] ^= 1
    path.write_bytes(data)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def zero_without_checksums(path):
    save_file({name: torch.zeros_like(tensor) for name, tensor in load_file(path).items()}, path)


@pytest.mark.parametrize(
    ("folder", "damage"),
    [
        ("untouched", zero_without_checksums),
        ("activations", lambda path: flip_a_bit(path, -999)),
        ("untouched", os.remove),
    ],
    ids=["zeroed", "one bit", "lost"],
)
def test_a_damaged_shard_is_named_and_then_remade(done, folder, damage):
    before, (shard,) = pd.read_csv(done.results / "tables/delta_p.csv"), (done.results / RUN / folder).glob("shard-*")
    damage(shard)
    job = "features" if folder == "untouched" else folder
    with pytest.raises(AnchorprobeError, match=f"{shard.name}, which is damaged.*--forcerun {job}"):
        [Run.load(done.results / RUN).activations(condition) for condition in ("clean", "question", "random")]
    done.run("tables", "--forcerun", "knockout", succeeds=False)
    assert f"{shard.name}, which is damaged" in done.output and "The next run remakes it" in done.output
    assert "generate/one/mine" not in done.run("tables")
    pd.testing.assert_frame_equal(pd.read_csv(done.results / "tables/delta_p.csv"), before, atol=0.01)


@pytest.mark.parametrize("text", ['{"format": 1, "rows": [2, 4', "\0\0\0", "7", None])
def test_only_the_damaged_shard_of_answers_is_computed_again(tmp_path, text):
    computed = []

    def double(rows):
        computed.append(rows)
        return [2 * row for row in rows]

    shards = Shards(tmp_path)
    shards.map([1, 2, 30, 40], double, [], size=2)
    path = shards.path([30, 40], [], ".json")
    path.write_text(text or path.read_text().replace(" 60,", " 61,"))
    assert shards.map([1, 2, 30, 40], double, [], size=2) == [2, 4, 60, 80] and computed[2:] == [[30, 40]]


def test_probes_and_tables_notice_damage_outside_the_workflow(tmp_path):
    Probes(torch.ones(4, 64), torch.ones(4), 1.0).save(tmp_path / "probes")
    write_table(tmp_path / "table", pd.DataFrame({"p": torch.rand(5000).double()}))
    for name, read, at in [("probes", Probes.load, -500), ("table", read_table, 20_000)]:
        read(tmp_path / name)
        flip_a_bit(tmp_path / name, at)
        with pytest.raises(AnchorprobeError, match="damaged"):
            read(tmp_path / name)


def test_a_stamp_covers_every_byte_of_a_large_file_and_a_start_reads_it_only_once_it_is_touched(tmp_path, monkeypatch):
    path, paths, read, hashed = tmp_path / "large", StudyPaths(tmp_path), stamps.stamp_hash, []
    path.write_bytes(bytes(8 * 2**20))
    written = {"large": stamps.Stamps(paths).hash(path)}
    write_json(paths.stamp("job"), {"outputs": written})

    def holds():
        stamps._hash.cache_clear()  # as in a new process
        return stamps.Stamps(paths).agree(written)

    monkeypatch.setattr(stamps, "stamp_hash", lambda file: hashed.append(file) or read(file))
    assert holds() and path not in hashed
    flip_a_bit(path, 100_000)
    assert not holds()
    with pytest.raises(AnchorprobeError, match="changed since it was written"):
        stamps.Stamps(paths).require_as_written(path)


def test_a_job_refuses_an_input_that_was_damaged_after_the_start(done):
    curve = Path("my results", RUN, "mlp.answer_last/Q.csv")
    before = done.tables()
    unseen_at_the_start = "from anchorprobe.runner.stamps import Stamps; Stamps.is_current = lambda *_: True"
    flip_a_bit(curve, curve.read_bytes().index(b",Q,0,") + 5)
    done.run("tables", "--forcerun", "tables", env={"WARM_SETUP": unseen_at_the_start}, succeeds=False)
    assert "Q.csv, which is damaged" in done.output
    assert done.run("tables") == {"curves/one/mine/Q", "tables"} and done.tables() == before
