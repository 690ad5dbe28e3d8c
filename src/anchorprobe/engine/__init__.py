"""Runs a decoder model for every stage. Needs torch and transformers, and nothing of the workflow."""
