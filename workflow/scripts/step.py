"""Calls a rule's step on the rule's input and output files.

The step runs in a worker that has its libraries imported and its model loaded, so this script imports almost nothing.
"""

import sys

sys.path.append(snakemake.config["library"])  # a conda environment holds only the dependencies

from anchorprobe.runner.process import run_step

run_step(snakemake)
