"""Models that cannot be used are refused with the reason."""

from pathlib import Path
from unittest.mock import Mock

import huggingface_hub
import pytest
from huggingface_hub import errors
from safetensors.torch import load_file, save_file
from tiny import save_model

from anchorprobe.answers.prompts import load_tokenizer
from anchorprobe.engine.model.loading import choose_device, load_model, resolve_dtype
from anchorprobe.errors import AnchorprobeError
from anchorprobe.models.checkpoints import resolve


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (errors.GatedRepoError, "is gated: accept its licence at https://huggingface.co/maker/model, then"),
        (errors.RevisionNotFoundError, "no such revision"),
        (errors.RepositoryNotFoundError, "Cannot get maker/model .* Check the id"),
    ],
)
def test_a_refusal_by_the_hub_names_the_fix(monkeypatch, error, message):
    monkeypatch.setattr(
        huggingface_hub, "hf_hub_download", Mock(side_effect=error("no", response=Mock(headers={}, status_code=404)))
    )
    with pytest.raises(AnchorprobeError, match=message):
        resolve("maker/model", None)


@pytest.fixture
def folder(tmp_path):
    return Path(save_model(tmp_path))


def test_pickled_weights_are_refused(folder):
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    with pytest.raises(AnchorprobeError, match="never loaded"):
        resolve(str(folder), None)


def test_missing_weights_are_not_left_random(folder):
    weights = load_file(folder / "model.safetensors")
    save_file(
        {name: value.clone() for name, value in weights.items() if "lm_head" not in name}, folder / "model.safetensors"
    )
    with pytest.raises(AnchorprobeError, match="would be random"):
        load_model(folder, "float32", "cpu")


def test_a_cut_off_download_is_refused(folder):
    (folder / "model.safetensors").write_bytes((folder / "model.safetensors").read_bytes()[:5000])
    with pytest.raises(AnchorprobeError, match="Cannot load the model"):
        load_model(folder, "float32", "cpu")


def test_a_folder_without_a_tokenizer_is_refused(tmp_path):
    save_model(tmp_path, "gpt2")
    for file in tmp_path.glob("tokenizer*"):
        file.unlink()
    with pytest.raises(AnchorprobeError, match="tokenizer"):
        load_tokenizer(resolve(str(tmp_path), None))


@pytest.mark.parametrize(
    ("cuda", "mps", "bf16", "expected"),
    [
        (True, False, True, ("cuda", "bfloat16")),
        (True, False, False, ("cuda", "float32")),
        (False, True, True, ("mps", "bfloat16")),
        (False, False, True, ("cpu", "float32")),
    ],
)
def test_the_device_decides_the_precision(monkeypatch, cuda, mps, bf16, expected):
    monkeypatch.setattr("torch.cuda.is_available", lambda: cuda)
    monkeypatch.setattr("torch.backends.mps.is_available", lambda: mps)
    for name in ("torch.cuda.is_bf16_supported", "torch.backends.mps.is_macos_or_newer"):
        monkeypatch.setattr(name, lambda *_, **__: bf16)
    device = choose_device("auto")
    assert (device, resolve_dtype("auto", device)) == expected
    if not cuda:
        with pytest.raises(AnchorprobeError, match="finds no such device"):
            choose_device("cuda")
