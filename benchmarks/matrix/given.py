"""What the cells work on: a finished run with its model and detector, questions, and answers about passages."""

import tempfile
from functools import cached_property
from pathlib import Path

import pandas as pd
from transformers import AutoModelForCausalLM, PreTrainedModel, PreTrainedTokenizerBase

from anchorprobe import Run, Trace
from anchorprobe.answers.prompts import tokenize_prompts
from anchorprobe.config.options import Columns, SplitOptions
from anchorprobe.config.paths import RunPaths, StudyPaths
from anchorprobe.config.prompt import PromptOptions
from anchorprobe.models.checkpoints import Checkpoint, fetch
from anchorprobe.questions.prepare import prepare_questions

BUDGET = PromptOptions().answer_budget
QUESTIONS, PASSAGES, ANSWERS_EACH = 200, 24, 6


def answer_ends(tokenizer: PreTrainedTokenizerBase) -> list[int]:
    """The tokens that end a short answer."""
    pieces = tokenizer.batch_decode([[token] for token in range(len(tokenizer))])
    return [tokenizer.eos_token_id, *(token for token, piece in enumerate(pieces) if "\n" in piece)]


class Given:
    def __init__(self, run: Path, questions: Path | None, answers: Path | None) -> None:
        self.run, self._answers, self._scratch = Run.load(run), answers, tempfile.TemporaryDirectory()
        self.folder, self.results = Path(self._scratch.name), StudyPaths(self.run.folder.parents[2])
        names = RunPaths(self.run.folder)
        self.checkpoint = fetch(Checkpoint.load(self.results.checkpoint(names.model)))
        self.detector_folder = self.results.detector(names.model, names.dataset).folder
        self.questions = prepare_questions(questions or "countries", Columns(), None, QUESTIONS, SplitOptions(), seed=1)

    @cached_property
    def model(self) -> PreTrainedModel:
        """As transformers loads it. Both ways use this one."""
        return AutoModelForCausalLM.from_pretrained(self.checkpoint.folder, dtype="float32").requires_grad_(False)

    @cached_property
    def ends(self) -> list[int]:
        return answer_ends(self.run.tokenizer)

    def prompts(self, count: int, tokenizer: PreTrainedTokenizerBase | None = None) -> list[Trace]:
        """The first questions in the default prompt. Each reads its last token, and cuts two of the question's."""
        table = tokenize_prompts(self.questions[:count], tokenizer or self.run.tokenizer, PromptOptions(), None)
        asked = ([at for at, (start, _) in enumerate(own) if start > 0][1:3] for own in table.prompt_offsets)
        return [Trace(ids, [len(ids) - 1], cut) for ids, cut in zip(table.prompt_ids, asked, strict=True)]

    @cached_property
    def answers(self) -> pd.DataFrame:
        """`question`, `context` and `response`, with the answers to one passage side by side."""
        if self._answers:
            rows = pd.read_json(self._answers, lines=True)
            return (rows.query("task == 'qa'") if "task" in rows else rows).sort_values("context", kind="stable")
        facts = [f"{row.question} It is {row.gold[0]}." for row in self.questions.itertuples()]
        return pd.DataFrame(
            {"question": facts[first], "context": " ".join(facts[first:][:24]), "response": " ".join(own[:10])}
            for first in range(PASSAGES)
            for own in (facts[first + step :] for step in range(ANSWERS_EACH))
        )

    def tokens(self, text: str) -> list[int]:
        return self.run.tokenizer(text, add_special_tokens=False, verbose=False).input_ids
