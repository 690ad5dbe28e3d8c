"""Grades each answer against the gold answers, which makes it a labelled sample."""
