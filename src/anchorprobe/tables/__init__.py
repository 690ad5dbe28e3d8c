"""Turns the results of single samples into the study's tables and verdicts. Nothing here imports torch."""
