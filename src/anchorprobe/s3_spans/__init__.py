"""Stage 3: the exact tokens of question and answer, found without the gold answer, and the finished samples."""
