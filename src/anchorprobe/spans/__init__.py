"""Finds the exact tokens of question (E_Q) and answer (E_A), without seeing the gold answer."""
