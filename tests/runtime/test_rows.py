"""A row that any shard holds is not computed again."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from anchorprobe.runtime import shards as module
from anchorprobe.runtime.shards import RowStore, Shards, in_blocks, write_rows
from anchorprobe.runtime.tensor_rows import RATINGS, TensorRows
from anchorprobe.runtime.tensors import read_tensor


def noting(computed, fail_after=None):
    def double(rows):
        if fail_after is not None and sum(map(len, computed)) >= fail_after:
            raise KeyboardInterrupt
        computed.append(rows)
        return [2 * row for row in rows]

    return double


@given(st.lists(st.lists(st.integers(0, 30), max_size=25), max_size=4), st.sampled_from([0.25, 1, 3]))
def test_after_any_change_of_rows_only_new_ones_are_computed_and_the_files_are_a_fresh_runs(
    tmp_path_factory, studies, pace
):
    folder, before = tmp_path_factory.mktemp("rows"), set()
    for rows in studies:
        assert Shards(folder, pace=pace).map(rows, noting(computed := []), [], 4) == [2 * row for row in rows]
        assert {row for some in computed for row in some} == set(rows) - before
        assert all(len(some) <= 4 * pace for some in computed)
        Shards(fresh := tmp_path_factory.mktemp("fresh")).map(rows, noting([]), [], 4)
        assert {one.name: one.read_bytes() for one in folder.iterdir()} == {
            one.name: one.read_bytes() for one in fresh.iterdir()
        }
        before = set(rows)


def test_several_shards_are_computed_in_one_go(tmp_path):
    Shards(tmp_path, pace=3).map(list(range(20)), noting(computed := []), [], 4)
    assert list(map(len, computed)) == [12, 8]


@pytest.mark.parametrize(("seconds", "again"), [(0, 10), (3600, 16)])
def test_finished_rows_of_an_unfinished_shard_are_stored_in_time(tmp_path, monkeypatch, seconds, again):
    monkeypatch.setattr(module, "STORE_SECONDS", seconds)
    shards, rows = Shards(tmp_path, pace=1 / 8), list(range(16))
    with pytest.raises(KeyboardInterrupt):
        shards.map(rows, noting([], fail_after=6), [], 16)
    assert shards.map(rows, noting(computed := []), [], 16) == [2 * row for row in rows]
    assert sum(map(len, computed)) == again and len(list(tmp_path.iterdir())) == 1


def test_no_row_is_taken_from_other_settings_or_from_a_damaged_shard(tmp_path):
    Shards(tmp_path).map([1, 2, 30, 40], noting([]), ["one"], 2)
    path = Shards(tmp_path).path([30, 40], ["one"], ".json")
    path.write_text(path.read_text().replace("60", "61"))
    computed = []
    assert Shards(tmp_path).map([30, 1, 2], noting(computed), ["one"], 2) == [60, 2, 4]
    Shards(tmp_path).map([1], noting(computed), ["other"], 2)
    assert computed == [[30], [1]]


def test_a_shard_without_keys_is_still_found_as_a_whole(tmp_path):
    write_rows(Shards(tmp_path).path([1, 2], [], ".json"), [2, 4])
    assert Shards(tmp_path).map([1, 2, 3], noting(computed := []), [], 2) == [2, 4, 6] and computed == [[3]]


@pytest.mark.parametrize("device", ["cpu", "cuda"])  # beside which a shard is written in the background
def test_rows_of_tensors_are_joined_as_if_computed_together(tmp_path, monkeypatch, device):
    monkeypatch.setattr(module, "STORE_SECONDS", 0)
    computed = []

    def compute(rows):
        computed.extend(rows)
        return [
            {"mlp": torch.full((2, row % 3, 4), float(row)), RATINGS: torch.full((1, row, 3), float(row))}
            if row % 3
            else {}
            for row in rows
        ]

    def stored(folder, rows):
        paths = RowStore(Shards(folder, pace=0.5), in_blocks(rows, 4), [], TensorRows(device)).fill(compute)
        rated = [row[~row[:, 0].isnan()] for path in paths for row in read_tensor(path, RATINGS)]
        return [read_tensor(path, "mlp") for path in paths], rated

    stored(tmp_path / "grown", [7, 1, 2, 3, 4])
    found = stored(tmp_path / "grown", rows := [1, 2, 3, 4, 5, 6, 7])
    assert computed == [7, 1, 2, 3, 4, 5, 6]
    assert_close(found, stored(tmp_path / "fresh", rows))
    assert found[0][0][0, :, 0].tolist() == [1, 2, 2, 4]
