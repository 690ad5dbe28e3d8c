"""Experiments that ask whether the model uses what the probe reads. They intervene, and most then let it answer."""
