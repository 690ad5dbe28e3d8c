"""The built-in probe families. Each file defines a `Family`, and is found without being listed.

Every command reads them, so they import torch only inside their functions.
"""
