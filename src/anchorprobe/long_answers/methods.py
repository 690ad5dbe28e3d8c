"""What the methods that are compared on a dataset with spans are called."""

DEFAULT = "tokens"
TITLES = {"everything": "Mark everything", "length": "Length", "overlap": "Word overlap", "entailment": "Entailment"}
TITLES |= {"token_min": "Least likely token", DEFAULT: "Token probe", "tokens_attention": "Token probe, with attention"}
