"""`anchorprobe score`: adds a detector's scores to a file of questions, a block of rows at a time."""

import csv
import json
import logging
import re
import shutil
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
from tqdm import tqdm

from anchorprobe.config.options import Columns, HubOptions
from anchorprobe.errors import AnchorprobeError
from anchorprobe.questions.fields import Fields
from anchorprobe.questions.formats.files import Record, decompressed, stream_records
from anchorprobe.questions.messages import EMPTY_RESPONSE, conversation, is_in_parts
from anchorprobe.questions.roles import examples_of, is_question_column
from anchorprobe.runtime.shards import Shards, is_usable, write_rows
from anchorprobe.runtime.storage import as_cell, read_json, replacing
from anchorprobe.tables.describe import columns_table
from anchorprobe.text import with_options

if TYPE_CHECKING:
    from anchorprobe.detectors.scoring.detector import Detector

log = logging.getLogger(__name__)

BLOCK_ROWS = 256
_ROLES = ["question", "response", "subject", "property", "context", "choices"]


def parse_columns(pairs: list[str], roles: Sequence[str] = _ROLES) -> Columns:
    """The values of --column, such as question=text, as options."""
    chosen: dict[str, Any] = {}
    for role, _, name in (pair.partition("=") for pair in pairs):
        if role not in roles or not name or (role, name) == ("question", "false"):
            raise AnchorprobeError(f"--column takes ROLE=NAME, where ROLE is one of {', '.join(roles)}.")
        chosen[role] = False if name == "false" else name
    return Columns(**chosen)


@contextmanager
def questions_file(given: Path, columns: Columns) -> Iterator[Path]:
    """The file itself or, for hub:ID, hub:ID:SPLIT and hub:ID:CONFIG:SPLIT, a copy of that dataset."""
    if not (named := re.fullmatch(r"hub:(\w[\w.-]*/\w[\w.-]*)(?:(?::([^:]+))?:([^:]+))?", given.as_posix())):
        with decompressed(given) as plain:
            yield plain
        return
    from anchorprobe.questions.hub import download_any  # imports `datasets`, which is slow

    with tempfile.TemporaryDirectory() as folder:
        hub, copy = HubOptions(id=named[1], config=named[2], split=named[3]), Path(folder, "questions.jsonl")
        download_any(hub, None, columns, copy, Path(folder, "source.json"))
        yield copy


def score_file(
    load: Callable[[], "Detector"],
    source: Path,
    output: Path,
    columns: Columns,
    identity: object,
    encoding: str | None = None,
    spans: bool = False,
    **scoring: Any,
) -> pd.Series:
    """Write the rows of `source` to `output` with their scores, and return how often each note occurred.

    The whole file is checked before `load` is called for the detector, whose `score` gets `scoring`. Finished blocks
    are kept beside the output until the end, and are used again for the same rows, `identity` and `scoring`. `spans`
    says that the detector gives those.
    """

    def records() -> Iterator[Record]:
        return stream_records(source, lambda name: is_question_column(name, columns), encoding)

    if output.suffix.lower() != ".csv" or output.is_dir() or output.resolve() == source.resolve():
        raise AnchorprobeError(f"Cannot write to {output}. Give --output a .csv file other than the input.")
    examples = examples_of(records())
    names, fields = list(examples), Fields(examples, columns, str(source), _ROLES)
    counts = Counter(bool(fields.standard(record, number)["context"]) for number, record in enumerate(records(), 1))
    total, has_passages = counts.total(), counts[True] > 0
    fields.finish()
    log.warning("%s", "\n".join([f"The columns of {source}:", *columns_table(fields.fates)]))
    if not fields.routes["response"]:
        log.warning(
            "It has no column of responses, so the model answers. To score your own, add --column response=NAME."
        )
    for warning in fields.warnings:
        log.warning("Warning: %s", warning)
    # A column of the user's keeps its values: ours then takes another name.
    route = fields.routes["response"]
    own_response = route[0] if len(route) == 1 and not any(map(is_in_parts, examples[route[0]])) else None
    ours = ["response", "exact_answer", "p_hallucination", "p_q_anchored", "note"]
    ours += ["accept"] * (scoring.get("risk") is not None) + ["spans"] * spans
    added = {name: _unused(name, names) for name in ours}
    added["response"] = own_response or added["response"]

    shards = Shards(output.with_name(f"{output.name}.unfinished"))
    scored = block_scorer(cache(load), fields, source, has_passages, shards, identity, scoring)
    notes, numbered = pd.Series(dtype=int), enumerate(records(), 1)
    with (
        replacing(output) as scratch,
        scratch.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        header = list(dict.fromkeys([*names, *added.values()]))
        writer = csv.writer(file, lineterminator="\r\n")
        writer.writerow(map(as_cell, header))
        with tqdm(total=total, unit="row", disable=None) as bar:
            while block := list(islice(numbered, BLOCK_ROWS)):
                rows = pd.DataFrame(fields.standard(record, number) for number, record in block)
                found = scored(rows)
                for (_, record), reason, scores in zip(block, rows.unscorable, found, strict=True):
                    scores["note"] = reason if scores["note"] == EMPTY_RESPONSE else scores["note"]
                    if scores.get("spans"):  # a cell that a spreadsheet would run gets a character before it
                        lead = len(as_cell(scores["response"])) - len(scores["response"])
                        scores["spans"] = [[start + lead, end + lead] for start, end in scores["spans"]]
                    new = {to: scores[name] for name, to in added.items() if to not in record}
                    writer.writerow(as_cell(_text(new.get(name, record.get(name)))) for name in header)
                notes = notes.add(pd.Series([row["note"] for row in found]).value_counts(), fill_value=0)
                bar.update(len(block))
    shutil.rmtree(shards.folder)
    return notes.astype(int)


def block_scorer(
    load: Callable[[], "Detector"],
    fields: Fields,
    source: Path,
    has_passages: bool,
    shards: Shards,
    identity: object,
    scoring: dict[str, Any],
) -> Callable[[pd.DataFrame], list[Record]]:
    """A function from a block of the rows that `fields` has read to their scores, which it keeps among the `shards`."""

    def scored(rows: pd.DataFrame) -> list[Record]:
        asked = [with_options(row.question, [text for _, text in row.options]) for row in rows.itertuples()]
        messages = list(map(conversation, rows.history, asked, map(_reply, rows.written, rows.unscorable)))
        given = [messages, *(list(rows[name]) for name in ("subject", "property", "context"))]
        if not is_usable(shard := shards.path(given, [identity, scoring], ".json")):
            if has_passages and not load().reads_passages:
                where = ".".join(fields.routes["context"]) or fields.routes["question"][0]
                raise AnchorprobeError(
                    f"{source} has passages in {where!r}, and this detector was trained without "
                    "any, so it would judge answers without what they rest on. Use a detector that was trained with "
                    "passages or, if the answers do not rest on them, add --column context=false."
                )
            if load().reads_passages and not (has_passages or fields.routes["context"] or fields.is_chat):
                raise AnchorprobeError(
                    f"This detector was trained on questions with passages, and {source} has none. Give them in a "
                    "column context, or name theirs with --column context=NAME."
                )
            known = {"subjects": rows.subject, "properties": rows.property, "messages": messages}
            contexts = rows.context if load().reads_passages else None
            write_rows(shard, load().score(**known, contexts=contexts, **scoring).to_dict("records"))
        return read_json(shard)["rows"]

    return scored


def _reply(written: Any, unscorable: str) -> str | None:
    return "" if unscorable else None if pd.isna(written) else written


def _unused(name: str, taken: list[str]) -> str:
    return name if name not in taken else _unused(f"{name}_new", taken)


def _text(value: Any) -> str:
    if isinstance(value, list | dict | bool):
        return json.dumps(value, ensure_ascii=False)
    return "" if pd.isna(value) else f"{value:.8g}" if isinstance(value, float) else value
