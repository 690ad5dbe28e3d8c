"""Whether a model can reason before it answers, in the way that the prompt's options ask for."""

from transformers import PreTrainedTokenizerBase

from anchorprobe.answers.prompts import prompt_frame
from anchorprobe.answers.responses import CLOSING, OPENING
from anchorprobe.answers.supplied import THINK_END, THINK_START
from anchorprobe.config.prompt import PromptOptions
from anchorprobe.errors import AnchorprobeError


def thinking_problem(
    tokenizer: PreTrainedTokenizerBase, options: PromptOptions, model: str, detectors: bool
) -> str | None:
    """Raise if the model would not think, or has no room to answer afterwards. Return a warning about the budget.

    `detectors` says whether the study compares any.
    """
    if not options.thinking:
        unused = f"Warning: prompt.thinking_budget is not used for {model}, since prompt.thinking is off."
        return unused if options.thinking_budget else None
    _, before, after = prompt_frame(tokenizer, options)
    # A template ignores a switch that it does not know, and that of a model which always thinks has none.
    if not any(tag in tokenizer.get_chat_template() + before + after for tag in (THINK_START, THINK_END)):
        raise AnchorprobeError(
            f"prompt.thinking is on, but the chat template of {model} has no {THINK_START} block. Turn it off for this "
            f"model, with `models.{model}.prompt: {{thinking: false}}`, or use one that reasons, such as Qwen3."
        )
    if after.rstrip().endswith(THINK_END):
        raise AnchorprobeError(
            f"prompt.thinking is on, but the chat template of {model} still closes the thought before it begins. Take "
            "any switch such as /no_think out of the prompt, or turn prompt.thinking off."
        )
    if not options.thinking_budget:
        return None
    tags = sum(len(tokenizer(text, add_special_tokens=False).input_ids) for text in (OPENING, CLOSING + "\n"))
    if options.answer_budget <= (taken := options.thinking_budget + tags):
        raise AnchorprobeError(
            f"prompt.max_new_tokens is {options.answer_budget}, and a thought of {model} may take {taken} with its "
            "tags, which leaves none for the answer. Raise it, or lower prompt.thinking_budget."
        )
    forced = (
        f"Warning: prompt.thinking_budget forces tokens on {model} that it may find unlikely. Detectors that use the "
        "probabilities of tokens count those too, and so may do worse than without a budget."
    )
    return forced if detectors else None
