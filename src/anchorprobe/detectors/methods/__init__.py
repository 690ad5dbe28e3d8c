"""The built-in detector methods. Each file defines a `Method` with its variants, and is found without being listed.

Every command reads these files, so they import torch only inside the functions that need it.
"""
