"""The placeholders of a prompt. One that nothing fills would reach the model as literal text."""

import regex

from anchorprobe.config.prompt import PromptOptions
from anchorprobe.config.validation import suggest

QUESTION, CONTEXT = "{question}", "{context}"
_PLACEHOLDER = regex.compile(r"(?<!\\\w+)\{\s*\w+\s*\}")  # but not {}, or LaTeX's \boxed{answer}


def require_fillable(prompt: PromptOptions) -> None:
    """Raise a `ValueError` for a placeholder that no dataset could fill."""
    template = prompt.template or ""
    for found in set(_PLACEHOLDER.findall(template)) - {QUESTION, CONTEXT}:
        raise ValueError(f"prompt.template: nothing fills {found}. {suggest(found, [QUESTION, CONTEXT])}")
    for key in ("system", "instruction"):
        for found in _PLACEHOLDER.findall(getattr(prompt, key) or ""):
            raise ValueError(f"prompt.{key}: nothing fills {found}. Only prompt.template has placeholders")
    if template.count(CONTEXT) > 1:
        raise ValueError(f"prompt.template: write {CONTEXT} once, where the passage goes")
    if CONTEXT in template and prompt.style != "bare" and not all(example.context for example in prompt.examples):
        raise ValueError(f"prompt.examples: the template has {CONTEXT}, so give each example a `context`")
