"""The sections of a study file, the built-in datasets, and where results are stored."""
