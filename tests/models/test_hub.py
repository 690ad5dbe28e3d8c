"""Downloads and uploads while the hub fails, against a mock of it on loopback."""

import errno
import shutil
from pathlib import Path
from unittest.mock import Mock

import datasets
import huggingface_hub
import pytest
from huggingface_hub import constants, hf_hub_download
from mock_hub import REPO, mock_hub
from tiny import save_model, tiny_model

from anchorprobe.config.options import Columns, HubOptions
from anchorprobe.detectors.sharing import detector_folder, upload
from anchorprobe.engine.model.loading import load_model
from anchorprobe.errors import AnchorprobeError, explain
from anchorprobe.models.checkpoints import Checkpoint, download_weights, fetch, resolve
from anchorprobe.questions.hub import download_any, download_benchmark

COMMIT, SECOND = "1" * 40, "model-00002-of-00002.safetensors"
CHECKPOINT = Checkpoint(REPO, COMMIT, False, 1, 1, 1, None)
REMEDIES = {429: "429.*Wait some", 503: "503.*Check the network", "offline": "Unset HF_HUB_OFFLINE"}
REMEDIES |= dict.fromkeys(["drop", "html"], "Check the network")


@pytest.fixture(scope="module")
def sharded(tmp_path_factory):
    folder = Path(save_model(tmp_path_factory.mktemp("sharded")))
    size = (folder / "model.safetensors").stat().st_size
    (folder / "model.safetensors").unlink()
    tiny_model().save_pretrained(folder, max_shard_size=size * 3 // 4)
    assert (folder / SECOND).exists()
    return folder


@pytest.fixture
def hub(monkeypatch, tmp_path, sharded):
    def fail(fault, where=""):
        state.faults = {where: fault} if fault else {}
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", fault == "offline")

    monkeypatch.chdir(tmp_path)
    with mock_hub(monkeypatch, tmp_path) as state:
        state.commits[COMMIT], state.fail = {file.name: file.read_bytes() for file in sharded.iterdir()}, fail
        monkeypatch.setattr(datasets.config, "HF_ENDPOINT", constants.ENDPOINT)
        monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)
        monkeypatch.setattr(datasets.config, "USE_PARQUET_EXPORT", False)
        monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "datasets")
        yield state


def cache(hub, without=None):
    """Fill the cache as transformers does, file by file and with no list of the files."""
    for name in set(hub.commits[COMMIT]) - {without}:
        hf_hub_download(REPO, name)


@pytest.mark.parametrize("fault", [429, 503, "drop", "html"])
def test_a_model_whose_files_cannot_be_listed_does_not_resolve(hub, fault):
    hub.fail(fault, "/tree/")
    with pytest.raises(AnchorprobeError, match=REMEDIES[fault]):
        resolve(REPO, None)
    hub.fail(None)
    assert (resolve(REPO, None).folder / "tokenizer.json").exists()
    hub.fail("offline")
    assert resolve(REPO, None).revision == COMMIT


@pytest.mark.parametrize("fault", [503, "offline"])
@pytest.mark.parametrize("missing", [SECOND, "model.safetensors.index.json"])
@pytest.mark.parametrize("listed", [False, True])
def test_a_part_of_the_weights_is_no_model(hub, fault, missing, listed):
    cache(hub)
    if listed:
        resolve(REPO, None)
    (CHECKPOINT.folder / missing).unlink()
    hub.fail(fault)
    assert not CHECKPOINT.is_here
    for get in (fetch, lambda model: download_weights(model, "weights.json")):
        with pytest.raises(AnchorprobeError, match=REMEDIES[fault]):
            get(CHECKPOINT)
    with pytest.raises(AnchorprobeError, match="no longer all in"):
        load_model(CHECKPOINT.folder, "float32", "cpu")
    hub.fail(None)
    assert fetch(CHECKPOINT).is_here


@pytest.mark.parametrize("fault", [503, "offline"])
def test_a_whole_model_in_the_cache_needs_no_hub(hub, fault):
    cache(hub)
    hub.fail(fault)
    download_weights(resolve(REPO, None), "weights.json")
    assert SECOND in Path("weights.json").read_text()


def test_a_shard_that_the_repository_or_folder_lacks_is_named(hub, sharded):
    del hub.commits[COMMIT][SECOND]
    with pytest.raises(AnchorprobeError, match=f"lacks {SECOND}"):
        download_weights(resolve(REPO, None), "weights.json")
    shutil.copytree(sharded, "copy", ignore=shutil.ignore_patterns(SECOND))
    with pytest.raises(AnchorprobeError, match=f"lacks {SECOND}"):
        resolve("./copy", None)


def test_a_config_that_did_not_come_is_not_blamed_on_the_id(hub):
    hub.fail(503, "/config.json")
    with pytest.raises(AnchorprobeError, match=REMEDIES[503]):
        resolve(REPO, None)


USES = {
    "resolve": lambda: resolve(REPO, None),
    "weights": lambda: fetch(CHECKPOINT),
    "benchmark": lambda: download_benchmark("popqa", None, "rows.jsonl", "source.json"),
    "dataset": lambda: download_any(HubOptions(id=REPO), None, Columns(), "rows.jsonl", "source.json"),
    "detector": lambda: detector_folder(REPO, None),
    "upload": lambda: upload(REPO, lambda folder: (folder / "card.md").write_text("A card"), True, "hf_test"),
}


@pytest.mark.parametrize("fault", REMEDIES)
@pytest.mark.parametrize("use", USES)
def test_every_use_of_the_hub_names_the_remedy_for_every_failure(hub, use, fault):
    hub.fail(fault)
    with pytest.raises(AnchorprobeError, match=REMEDIES[fault]):
        USES[use]()


def test_a_full_disk_is_not_blamed_on_the_hub(hub, monkeypatch):
    monkeypatch.setattr(huggingface_hub, "snapshot_download", Mock(side_effect=OSError(errno.ENOSPC, "No space")))
    with pytest.raises(OSError) as error:
        fetch(CHECKPOINT)
    assert "disk is full" in explain(error.value)


@pytest.mark.parametrize("fault", [429, 503, "drop"])
def test_a_dataset_that_fails_midway_names_the_remedy_though_it_was_cached_before(hub, fault):
    older = Path("repository")  # `datasets` names a folder's cache as it does a repository's, but for the owner
    older.mkdir()
    (older / "train.csv").write_text("question,answer\nOld?,yes\n")
    datasets.load_dataset(str(older))
    Path("datasets/repository").rename("datasets/someone___repository")
    hub.fail(fault, "README.md")
    with pytest.raises(AnchorprobeError, match=REMEDIES[fault]):
        USES["dataset"]()
    assert not Path("rows.jsonl").exists()


def test_a_folder_is_not_read_in_the_place_of_a_hub_dataset(hub):
    Path(REPO).mkdir(parents=True)
    Path(REPO, "train.csv").write_text("question,answer\nLocal?,yes\n")
    with pytest.raises(AnchorprobeError, match="hides the hub dataset"):
        USES["dataset"]()


def test_a_detector_comes_from_the_hub_unless_its_own_folder_exists(hub):
    hub.commits[COMMIT] = {"detector.json": b"{}", "detector.safetensors": b"numbers"}
    Path(REPO).parent.mkdir()
    cache(hub, without="detector.safetensors")
    hub.fail(429, "/tree/")
    with pytest.raises(AnchorprobeError, match=f"There is no folder .*{REPO}.*{REMEDIES[429]}"):
        detector_folder(REPO, None)
    hub.fail(None)
    assert (detector_folder(REPO, None) / "detector.safetensors").read_bytes() == b"numbers"
    Path(REPO).mkdir()
    assert detector_folder(REPO, None) == Path(REPO)
