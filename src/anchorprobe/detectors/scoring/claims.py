"""A response with the scores of its parts, and how a notebook shows it."""

from dataclasses import dataclass, field
from html import escape

import pandas as pd


@dataclass(frozen=True)
class Claims:
    """A response, and a row for each of its claims: `start`, `end`, `text`, `p_hallucination` and `flagged`.

    A detector that scores every token also fills `tokens`, with a row for each.
    """

    response: str
    table: pd.DataFrame
    tokens: pd.DataFrame = field(default_factory=pd.DataFrame)

    def _repr_html_(self) -> str:
        parts, at = [], 0
        for claim in self.table.itertuples():
            shade = f"background:rgba(220,50,30,{0.7 * claim.p_hallucination:.2f});color:inherit"
            shade += ";text-decoration:underline" * bool(claim.flagged)
            parts.append(escape(self.response[at : claim.start]))
            parts.append(f'<mark style="{shade}">{escape(claim.text)}</mark><sub>{claim.p_hallucination:.0%}</sub>')
            at = claim.end
        text = "".join(parts) + escape(self.response[at:])
        return f'<p class="tex2jax_ignore mathjax_ignore" style="white-space:pre-wrap">{text}</p>'
