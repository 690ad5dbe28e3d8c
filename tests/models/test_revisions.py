"""No number comes from other files than those of the revision that it is stored under."""

import os
import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest
import torch
from huggingface_hub import constants
from peft import LoraConfig, get_peft_model
from tiny import save_entailment, save_model, save_reader
from transformers import AutoModelForCausalLM

from anchorprobe import AnchorprobeError, Run, Trace
from anchorprobe.answers.prompts import load_tokenizer
from anchorprobe.config.options import ComputeOptions
from anchorprobe.models import local, weights
from anchorprobe.models.checkpoints import resolve
from anchorprobe.models.entailment import entailment
from anchorprobe.models.local import local_revision
from anchorprobe.models.session import Session
from anchorprobe.runtime.room import Room
from anchorprobe.runtime.shards import Shards
from anchorprobe.runtime.storage import digest, read_json, write_json
from anchorprobe.spans.answer import Reader

ROWS = [[1, 5, 6, token] for token in range(10, 14)]
CHANGED, OVERWRITTEN = "no longer those of revision", "changed while the model was reading"


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_ASSETS_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def pin(tmp_path):
    return partial(resolve, revision=None, identify=partial(local_revision, ledger=tmp_path / "files.json"))


@pytest.fixture
def checkpoint(tmp_path, pin):
    return pin(save_model(tmp_path / "model"))


def session(checkpoint, **more):
    return Session(checkpoint, "float32", ComputeOptions(device="cpu"), gradients=True, **more)


def read(session, rows=ROWS):
    return session.engine.read([Trace(row, [3]) for row in rows], ["resid"])["resid"][-1, :, 0].tolist()


def flip(folder):
    """Change the sign of the last weight in place, or change it back. The file keeps its size and date."""
    (file,) = Path(folder).glob("*.safetensors")
    before = file.stat()
    with file.open("r+b") as opened:
        last = opened.read()[-1]
        opened.seek(-1, os.SEEK_END)
        opened.write(bytes([last ^ 128]))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize("room", [None, Room()], ids=["resident", "offloaded"])
@pytest.mark.parametrize("finished", [0, 2])
def test_no_shard_is_stored_from_weights_that_are_replaced_and_put_back(checkpoint, tmp_path, room, finished):
    shards, expected = Shards(tmp_path / "shards"), read(session(checkpoint, room=room))
    first = session(checkpoint, room=room, job=object())

    def while_training(rows):
        if rows == [ROWS[finished]]:
            flip(checkpoint.folder)
        return read(first, rows)

    with pytest.raises(AnchorprobeError, match=OVERWRITTEN if finished else CHANGED):
        shards.map(ROWS, while_training, [first.identity], size=1)
    assert len(shards.stored(".json")) == finished
    with pytest.raises(AnchorprobeError, match=CHANGED):
        read(session(checkpoint, room=room, job=object()))

    flip(checkpoint.folder)
    again = session(checkpoint, room=room, job=object())
    found = shards.map(ROWS, partial(read, again), [again.identity], size=1)
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)


def test_no_answer_is_delivered_once_the_weights_were_written_to(checkpoint):
    engine, delivered = session(checkpoint).engine, []

    def deliver(answers):
        delivered.append(answers)
        flip(checkpoint.folder)
        flip(checkpoint.folder)

    with pytest.raises(AnchorprobeError, match=OVERWRITTEN):
        engine.stream(ROWS, 2, lambda ids: False, deliver, 1)
    assert len(delivered) == 1


@pytest.mark.parametrize("room", [None, Room()], ids=["resident", "offloaded"])
def test_a_loaded_model_keeps_its_weights_when_other_files_take_their_names(checkpoint, room):
    loaded = session(checkpoint, room=room)
    expected = read(loaded)
    shutil.rmtree(checkpoint.folder)
    assert read(loaded) == expected
    save_model(checkpoint.folder, seed=1)
    assert read(loaded) == expected


def test_weights_that_are_replaced_only_while_they_load_are_refused(checkpoint, monkeypatch):
    load_model = weights.load_model

    def interrupted(folder, *given, **named):
        flip(folder)
        model = load_model(folder, *given, **named)
        flip(folder)
        return model

    monkeypatch.setattr(weights, "load_model", interrupted)
    with pytest.raises(AnchorprobeError, match="changed while they were being read"):
        read(session(checkpoint))


def test_a_changed_adapter_or_tokenizer_is_refused(checkpoint, pin, tmp_path):
    lora = LoraConfig(r=2, target_modules=["q_proj"], init_lora_weights=False)
    tuned = get_peft_model(AutoModelForCausalLM.from_pretrained(checkpoint.folder), lora)
    tuned.save_pretrained(tmp_path / "lora", save_embedding_layers=False)
    adapted = pin(str(tmp_path / "lora"))
    assert read(session(adapted)) != read(session(checkpoint))
    flip(tmp_path / "lora")
    with pytest.raises(AnchorprobeError, match=f"lora have changed.*{CHANGED}"):
        read(session(adapted))
    (checkpoint.folder / "chat_template.jinja").write_text("{{ messages }}")
    with pytest.raises(AnchorprobeError, match=CHANGED):
        load_tokenizer(checkpoint)


@pytest.mark.parametrize(
    ("save", "use"), [(save_reader, lambda one, pairs: Reader(one).spans(pairs)), (save_entailment, entailment)]
)
def test_a_helper_model_is_held_to_its_revision(pin, tmp_path, save, use):
    helper, pairs = pin(save(tmp_path / "helper")), [("What is it?", "badan kefer")]
    flip(helper.folder)
    with pytest.raises(AnchorprobeError, match=CHANGED):
        use(helper, pairs)
    flip(helper.folder)
    assert len(use(helper, pairs)) == 1
    flip(helper.folder)
    with pytest.raises(AnchorprobeError, match=OVERWRITTEN):
        use(helper, pairs)


def test_loading_hashes_only_the_files_that_were_touched(checkpoint, monkeypatch):
    hashed, file_digest = [], local.file_digest
    monkeypatch.setattr(local, "file_digest", lambda file: hashed.append(Path(file).name) or file_digest(file))
    read(session(checkpoint))
    (checkpoint.folder / "config.json").touch()
    for _ in range(2):
        read(session(checkpoint))
    assert hashed == ["config.json"]


def test_the_check_holds_without_a_cache_that_can_be_written(checkpoint, tmp_path):
    shutil.rmtree(tmp_path / "cache")
    (tmp_path / "cache").touch()
    read(session(checkpoint))
    flip(checkpoint.folder)
    with pytest.raises(AnchorprobeError, match=CHANGED):
        read(session(checkpoint))


def test_a_revision_of_format_1_holds_by_its_dates_and_then_by_its_contents(checkpoint, pin, tmp_path):
    files = [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in local.model_files(checkpoint.folder)]
    renamed, ledger = replace(checkpoint, revision=digest(files)[:40]), tmp_path / "files.json"
    assert read(session(renamed)) == read(session(checkpoint))
    write_json(ledger, read_json(ledger) | {"revisions": {checkpoint.revision: renamed.revision}})
    assert pin(checkpoint.id) == renamed
    assert local_revision(checkpoint.folder, tmp_path / "other.json") == checkpoint.revision
    flip(checkpoint.folder)
    with pytest.raises(AnchorprobeError, match=CHANGED):
        read(session(renamed))
    flip(checkpoint.folder)
    (checkpoint.folder / "config.json").touch()
    assert read(session(renamed)) == read(session(checkpoint))


def test_a_notebook_gets_no_engine_on_a_changed_model(checkpoint, tmp_path):
    results = shutil.copytree(Path(__file__).parents[1] / "stored/format-3", tmp_path / "results")
    checkpoint.save(results / "models/one/model.json")
    run = Run(results / "runs/one/mine", "mlp", "answer_last")
    assert run.engine("cpu").layers == 3
    flip(checkpoint.folder)
    with pytest.raises(AnchorprobeError, match=CHANGED):
        run.engine("cpu")
