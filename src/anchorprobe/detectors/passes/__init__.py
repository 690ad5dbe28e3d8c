"""The passes that detector methods share. Each file defines one `SharedPass`, and is found without being listed.

Every command reads these files, so they import torch only inside the functions that need it.
"""
