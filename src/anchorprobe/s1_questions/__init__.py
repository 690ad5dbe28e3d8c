"""Stage 1: from a benchmark, a package of facts or a file to questions with gold answers and splits."""
