"""Stored tensors are checked no more often than needed, and the Gram matrix takes half of the work."""

import time

import pytest
import torch
from torch.testing import assert_close

from anchorprobe.errors import DamagedError
from anchorprobe.runtime import tensors
from anchorprobe.runtime.fitting import gram_of


def test_a_large_file_is_not_read_back_by_its_writer_until_it_changes(tmp_path, monkeypatch):
    path, values, checked = tmp_path / "shard.safetensors", torch.ones(tensors.TRUSTED_BYTES), []
    check = tensors._check
    monkeypatch.setattr(tensors, "_check", lambda *given: checked.append(given) or check(*given))
    tensors.save_tensors(path, {"mlp": values})
    assert tensors.read_tensor(path, "mlp").equal(values) and not checked
    time.sleep(0.05)  # some file systems have a coarse clock
    with path.open("r+b") as file:
        file.seek(-1, 2)
        file.write(b"x")
    with pytest.raises(DamagedError, match="mlp has changed"):
        tensors.read_tensor(path, "mlp")


@pytest.mark.parametrize("rows", [1, 128, 129, 1100])
def test_the_gram_matrix_is_the_whole_product(rows):
    features = torch.randn(2, rows, 7, generator=torch.Generator().manual_seed(0))
    assert_close(gram_of(features), features @ features.mT)
