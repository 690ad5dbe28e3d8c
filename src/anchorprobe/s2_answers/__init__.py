"""Stage 2: prompts, greedy answers, and whether they are right."""
