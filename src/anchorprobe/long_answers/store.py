"""Stores what the model computes at each token of a run's replies, whether it writes them or only reads them."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from pathlib import Path

import pandas as pd
import torch

from anchorprobe.activations.store import listed_tensors
from anchorprobe.answers.generate import response_format, with_answers
from anchorprobe.engine.decoding import Answers
from anchorprobe.engine.every_token import Answer, Reading, read_every_token
from anchorprobe.long_answers.features import answers_of, blocks, layers_read, recorded_reading, recorder
from anchorprobe.long_answers.samples import as_samples
from anchorprobe.models.placement import recorded_rows
from anchorprobe.models.session import Session
from anchorprobe.runtime.progress import working_on
from anchorprobe.runtime.shards import SHARD_ROWS, RowStore, Shards, in_blocks
from anchorprobe.runtime.storage import read_json, write_json
from anchorprobe.runtime.tensor_rows import SIZES, Named, TensorRows
from anchorprobe.runtime.timing import arithmetic

WRITTEN = "written"  # a shard's tensor of the tokens that the model chose, with any end marker


def read_replies(session: Session, samples: pd.DataFrame, attention: bool, shards: Shards, index: Path) -> None:
    """Store a shard for each of the `blocks`, with the fields of its answers' `Reading`s one below the other."""
    answers, layers = answers_of(samples), layers_read(session.checkpoint.layers)

    def compute(rows: list[Answer]) -> list[Named]:
        engine = session.engine
        with arithmetic():
            return [_named(one) for one in read_every_token(engine, rows, layers, attention)]

    parts, layout = [answers[rows] for rows in blocks(answers)], TensorRows(session.device, axis=0)
    whole_blocks = replace(shards, pace=max(1, shards.pace))  # a part of one would compute a shared passage again
    paths = RowStore(whole_blocks, parts, [session.identity, layers, attention], layout).fill(compute)
    _write_index(index, session, paths, samples.id)


def write_replies(session: Session, prompts: pd.DataFrame, budget: int, shards: Shards, index: Path) -> pd.DataFrame:
    """Have the model reply, and store each reply's `Reading` from that same pass. Return the samples."""
    form, checkpoint = response_format(session.checkpoint, prompts), session.checkpoint
    layers = layers_read(checkpoint.layers)
    row_gb = (budget + 1) * len(layers) * checkpoint.width * 4 / 1e9
    at_once = max(1, recorded_rows(session.room, session.rows_at_once, 1, row_gb, checkpoint.parameters / 1e9))

    def generate(rows: list[list[int]]) -> list[list[int]]:
        given = [session.identity, layers, budget, sorted(form.end_ids)]
        store = RowStore(shards, in_blocks(rows, min(at_once, SHARD_ROWS)), given, TensorRows(session.device, axis=0))
        missing, recorded = store.missing, recorder(form.end_ids, layers, on_host=bool(session.room))

        def deliver(answers: Answers) -> None:
            found = {}
            for row, ids in answers.items():
                length = len(ids) - form.ended(ids)
                found[missing[row]] = _named(recorded_reading(recorded, row, length)) | {WRITTEN: torch.tensor(ids)}
            store.add(found)

        if missing:
            engine, asked = session.engine, [rows[row] for row in missing]
            with working_on(store.meter, len(missing)), arithmetic():
                engine.stream(asked, budget, form.ended, deliver, at_once, recorded)
        paths = store.finish()
        _write_index(index, session, paths, prompts.id[prompts.excluded.isna()])
        names = [path.name for path in paths]
        tokens, sizes = (listed_tensors(index, names, name) for name in (WRITTEN, SIZES + WRITTEN))
        return [one.tolist() for own, each in zip(tokens, sizes, strict=True) for one in own.split(each.tolist())]

    return as_samples(with_answers(prompts, form, generate, whole=True))


class StoredReadings(Sequence[Reading]):
    """Those of the samples with these `ids`. Each is mapped from its shard when it is asked for."""

    def __init__(self, index: Path, ids: Iterable[str]) -> None:
        stored, places = read_json(index), list[tuple[str, int, slice]]()
        for shard in stored["shards"]:
            ends = accumulate(next(listed_tensors(index, [shard], SIZES + "hidden")).tolist(), initial=0)
            places += [(shard, row, slice(*tokens)) for row, tokens in enumerate(pairwise(ends))]
        by_id = dict(zip(stored["ids"], places, strict=True))
        self._index, self._places = index, [by_id[name] for name in ids]

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, number: int) -> Reading:  # type: ignore[override]
        shard, row, tokens = self._places[number]
        parts = {"hidden": tokens, "ratings": tokens, "attention": tokens, "start": slice(row, row + 1)}
        return Reading(
            **{
                name: whole[part]
                for name, part in parts.items()
                for whole in listed_tensors(self._index, [shard], name, optional=True)
            }
        )


def _named(reading: Reading) -> Named:
    """Without an `attention` that was not asked for."""
    return {name: one for name, one in vars(reading).items() if name != "attention" or one.numel()}


def _write_index(index: Path, session: Session, shards: Sequence[Path], ids: Iterable[str]) -> None:
    layers = layers_read(session.checkpoint.layers)
    write_json(index, {**session.identity, "layers": layers, "shards": [one.name for one in shards], "ids": list(ids)})
