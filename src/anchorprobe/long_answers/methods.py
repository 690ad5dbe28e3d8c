"""The methods that are compared on a dataset with spans."""

from typing import NamedTuple


class TokenMethod(NamedTuple):
    name: str
    attention: bool  # whether it reads attention weights, which the user's own `generate` does not give
    needs: tuple[str, ...] = ()  # none that a method of short answers may have


DEFAULT = "tokens"
METHODS = [TokenMethod(DEFAULT, False), TokenMethod("tokens_attention", True)]
TITLES = {"everything": "Mark everything", "length": "Length", "overlap": "Word overlap", "entailment": "Entailment"}
TITLES |= {DEFAULT: "Token probe", "tokens_attention": "Token probe, with attention"}
