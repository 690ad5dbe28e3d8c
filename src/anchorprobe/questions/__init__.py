"""Turns a benchmark, a package of facts or a user's file into questions with gold answers and splits."""
