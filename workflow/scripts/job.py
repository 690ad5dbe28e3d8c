"""The script of every rule. The rule's params say which step it is, and with which settings."""

import sys

sys.path.append(snakemake.config["library"])  # a conda environment holds only the dependencies

from anchorprobe.steps.process import run_job

run_job(snakemake)
