"""What the methods that are compared on long answers are called, and how many responses the report shows."""

SHOWN = 40  # test responses over all runs, so no run needs the knockout of more
DEFAULT = "tokens"
TITLES = {"everything": "Mark everything", "length": "Length", "overlap": "Word overlap", "entailment": "Entailment"}
TITLES |= {"token_min": "Least likely token", DEFAULT: "Token probe", "tokens_attention": "Token probe, with attention"}
