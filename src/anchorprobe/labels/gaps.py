"""Whether a run can be probed. One that cannot is a gap in the study, and the rest of the study goes on."""

import pandas as pd

from anchorprobe.questions.groups import with_groups
from anchorprobe.spans.positions import with_passages

FEWEST_PER_CLASS = 5

# For each reason to exclude a sample, what to do if it is the most common one.
ADVICE = {
    "no_key_words": "Give the questions a `subject` column, or raise spans.key_word_share",
    "prompt_too_long": "Use fewer prompt.examples, raise prompt.max_prompt_tokens or lower prompt.max_new_tokens",
    "no_context": "Give each question a passage, or take {context} out of prompt.template",
    "conversation_refused": "Give each log turns that the chat template takes, or set prompt.examples to []",
    "empty_answer": "Try another prompt.style or template",
    "unfinished_thinking": "Set prompt.thinking_budget, or raise prompt.max_new_tokens",
    "refusal": "Set labels.refusals to wrong, or use easier questions",
    "judge_unclear": "Check labels.judge",
}


def usable(samples: pd.DataFrame) -> pd.DataFrame:
    """The samples that are not excluded, numbered from 0."""
    return with_passages(with_groups(samples)[samples.excluded.isna()].reset_index(drop=True))


def empty_split(questions: pd.DataFrame) -> str | None:
    """Why these questions are too few for any model, or None."""
    if not (empty := sorted({"train", "validation", "test"} - set(questions.split))):
        return None
    return (
        f"Its {len(questions)} questions leave the {empty[0]} split empty. Use a few hundred questions or more, "
        "about many subjects: rows that share a subject, a passage or a `group` stay in one split."
    )


def too_few_marked(rows: pd.DataFrame) -> str | None:
    """Why no token probe can be fitted on these rows of a dataset with spans, or None."""
    if cause := empty_split(rows):
        return cause
    marked = rows.split[rows.spans.map(len) > 0].value_counts()
    if marked.get("train", 0) >= FEWEST_PER_CLASS and "validation" in marked:
        return None
    return (
        f"It has {marked.get('train', 0)} training and {marked.get('validation', 0)} validation responses with a span, "
        f"and needs {FEWEST_PER_CLASS} and 1. Mark more, or raise `samples`."
    )


def cut_off_after_thought(samples: pd.DataFrame) -> str | None:
    """A warning if a thought's budget has left so few tokens that over a tenth of the wrong answers were cut off."""
    wrong = samples[samples.excluded.isna() & ~samples.correct]
    if "reasoning_truncated" not in samples or 10 * wrong.truncated.sum() <= len(wrong):
        return None
    return (
        f"Warning: {wrong.truncated.sum()} of the {len(wrong)} wrong answers were cut off, so a probe may learn to "
        "tell unfinished answers. Raise prompt.max_new_tokens further above prompt.thinking_budget."
    )


def gap_cause(samples: pd.DataFrame) -> str | None:
    """Why no probe can be fitted and tested on a run's samples, with what to do about it. None if one can."""
    if cause := empty_split(samples):
        return cause
    kept, reasons = usable(samples), samples.excluded.value_counts()
    labels = kept.correct[kept.split == "train"]
    right, wrong = labels.sum(), (~labels).sum()
    if min(right, wrong) >= FEWEST_PER_CLASS and (kept.split == "test").any():
        return None
    if 2 * len(kept) < len(samples):
        counts = ", ".join(f"{count} {reason}" for reason, count in reasons.items())
        advice = ADVICE.get(reasons.idxmax(), "Use other questions")
        return f"Most or all of its {len(samples)} questions are excluded ({counts}). {advice}."
    if min(right, wrong) >= FEWEST_PER_CLASS:
        return "It has no usable row in the test split. Raise `samples` or splits.test."
    if len(labels) < 4 * FEWEST_PER_CLASS:
        advice = "Use more questions, and raise `samples` to match"
    else:
        advice = f"Use more or {'easier' if right < wrong else 'harder'} questions or another model, and check the gold"
        advice += " answers against the responses in its samples.parquet"
    return (
        f"It has too few {'right' if right < wrong else 'wrong'} answers: {right} right and {wrong} wrong in the "
        f"train split, which needs {FEWEST_PER_CLASS} of each. {advice}."
    )
