"""Puts each question into a prompt, and has the model answer it."""
