"""A whole study: its file, the experiments and methods that it knows, and what its models need."""
