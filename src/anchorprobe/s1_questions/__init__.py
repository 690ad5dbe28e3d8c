"""Stage 1: reads a benchmark, an embedded set or a user's file, and gives questions with gold answers and splits."""
