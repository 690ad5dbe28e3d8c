"""Stage 5: a logistic probe per layer for P(the answer is wrong)."""
