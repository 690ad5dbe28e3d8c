"""The knockout of a single question, for a notebook."""

import textwrap
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from anchorprobe.knockout.flips import delta_p, flipped

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True)
class Knockout:
    question: str
    response: str
    exact_question: list[str]
    exact_answer: str
    table: pd.DataFrame  # a row per layer: layer, p_before, p_after, p_control, delta_p, anchor

    @classmethod
    def of(
        cls, question: str, sample: pd.Series, before: np.ndarray, after: np.ndarray, control: np.ndarray
    ) -> "Knockout":
        table = pd.DataFrame({"layer": range(len(before)), "p_before": before, "p_after": after, "p_control": control})
        table = table.assign(delta_p=delta_p(before, after), anchor=np.where(flipped(before, after), "Q", "A"))
        return cls(question, sample.response, list(sample.exact_question), sample.exact_answer, table)

    def plot(self, axes: "Axes | None" = None) -> "Axes":
        """P(wrong) by layer, on new axes or the ones given. Returns the axes."""
        import matplotlib.pyplot as plt

        axes = axes or plt.subplots(figsize=(6, 3.4), layout="constrained")[1]
        labels = {
            "p_before": "Untouched",
            "p_after": textwrap.shorten(f"Cut: {', '.join(self.exact_question)}", 50),
            "p_control": "Random control",
        }
        for (column, label), style in zip(labels.items(), ["k-", "C0-", "C7--"], strict=True):
            axes.plot(self.table.layer, self.table[column], style, label=label)
        axes.axhline(0.5, color="0.8", linewidth=0.8, zorder=0)
        axes.set(xlabel="Layer", ylabel="P(wrong)", ylim=(0, 1))
        axes.set_title(textwrap.fill(f"{self.question} {self.response}", 60, max_lines=3), parse_math=False, size=10)
        for text in axes.legend(frameon=False).get_texts():
            text.set_parse_math(False)
        return axes
