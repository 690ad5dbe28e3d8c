"""RAGTruth's own layout: response.jsonl has the answers, and source_info.jsonl beside it what they were asked."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from anchorprobe.config.catalog import RAGTRUTH_SOURCES as SOURCES
from anchorprobe.errors import AnchorprobeError
from anchorprobe.questions.formats.text_files import from_json

Record = dict[str, Any]
_INSTRUCTIONS = {"Summary": "Summarize the text.", "Data2txt": "Write an overview from the data."}


def is_response(record: Record) -> bool:
    return {"source_id", "labels", "response"} <= set(record) and not {"question", "query", "prompt"} & set(record)


def with_sources(responses: Iterator[Record], path: Path) -> Iterator[Record]:
    """The records of the file at `path`, each with its `task`, `question` and `context`."""
    if not (file := path.with_name(SOURCES)).is_file():
        raise AnchorprobeError(
            f"{path} has RAGTruth's responses. Keep it unpacked, with that dataset's {SOURCES} beside it."
        )
    try:
        asked = {str(one["source_id"]): _asked(one) for one in from_json(file, lambda name: name == "prompt", None)}
        for record in responses:
            yield record | asked[str(record["source_id"])]
    except (KeyError, TypeError) as error:
        raise AnchorprobeError(f"{file} lacks {error}, which {path} needs. Take both from one release.") from None


def _asked(source: Record) -> Record:
    task, info = source["task_type"], source["source_info"]
    if task == "QA":
        return {"task": task, "question": info["question"], "context": info["passages"]}
    text = info if isinstance(info, str) else json.dumps(info, ensure_ascii=False)
    return {"task": task, "question": _INSTRUCTIONS[task], "context": text}
