"""Fits a logistic probe per layer for P(the answer is wrong)."""
