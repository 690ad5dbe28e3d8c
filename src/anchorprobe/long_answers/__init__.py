"""Token probes: detectors that score every token of a long answer, trained on the spans that are marked in it."""
