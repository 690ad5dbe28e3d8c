"""Has one of our detectors score the rows of an audit, and answer them if they have no responses."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd
from tqdm import tqdm

from anchorprobe.audit.rows import Rows
from anchorprobe.detectors.scoring.score_file import BLOCK_ROWS, block_scorer
from anchorprobe.questions.marked_spans import marked_spans
from anchorprobe.questions.offsets import Offsets
from anchorprobe.runtime.shards import Shards

if TYPE_CHECKING:
    from anchorprobe.detectors.scoring.detector import Detector


@dataclass(frozen=True)
class Scoring:
    title: str  # of the detector, for the page
    load: Callable[[], "Detector"]
    identity: object  # finished blocks are used again for the same
    method: str | None
    risk: float | None
    confidence: float

    def scored(self, rows: Rows, source: Path, folder: Path) -> tuple[Rows, pd.DataFrame]:
        """The rows with their responses, and what `Detector.score` says of them. Blocks are kept in `folder`."""
        table, options = rows.table, {"method": self.method, "risk": self.risk, "confidence": self.confidence}
        has_passages = bool(table.context.ne("").any())
        score = block_scorer(self.load, rows.fields, source, has_passages, Shards(folder), self.identity, options)
        found = []
        with tqdm(total=len(table), unit="row", disable=None) as bar:
            for first in range(0, len(table), BLOCK_ROWS):
                found += (block := score(table[first : first + BLOCK_ROWS]))
                bar.update(len(block))
        scores = pd.DataFrame(found, table.index).astype({"p_hallucination": float, "p_token_min": float})
        if "spans" in scores:  # as marked spans do, these then count from the first character that is no space
            pairs = zip(scores.spans, scores.response, strict=True)
            scores["spans"] = [
                marked_spans(own if isinstance(own, list) else None, text, Offsets()) for own, text in pairs
            ]
        return replace(rows, table=table.assign(given=table.given.where(table.given != "", scores.response))), scores
