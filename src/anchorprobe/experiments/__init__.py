"""The built-in experiments. Each file defines one `Experiment`, and is found without being listed anywhere.

Every command reads these files, so they import torch and matplotlib only inside the functions that need them.
"""
