"""The command line that starts the workflow."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path

from anchorprobe import SNAKEFILE
from anchorprobe.config.files import refuse_templates

WORKFLOW = Path(SNAKEFILE).parent


def snakemake_command(
    files: Sequence[Path], others: Sequence[str], display: bool = False, slurm: bool = False
) -> tuple[list[str], dict[str, str]]:
    """The command for these study files and `others` of Snakemake's arguments, and its environment."""
    # Each of Snakemake's list options takes all that follows it, so one that takes a single value comes last.
    command = [sys.executable, "-m", "snakemake"]
    command += ["--configfile", *map(str, files)] if files else []
    flags = {argument.split("=")[0] for argument in others}
    if display and not flags & {"--logger", "--quiet", "-q"}:
        command += ["--logger", "anchorprobe"]
    if slurm:
        command += ["--profile", str(WORKFLOW / "profiles" / "slurm")]
    elif not {"--profile", "--executor", "-e"} & flags:
        command += ["--cores", "all"]  # on a cluster, this would cap all jobs together at the submit node's cores
    # Snakemake would prefer a profile that lies in the working folder, and a profile can run code.
    command += ["--workflow-profile", str(WORKFLOW / "profiles" / "default")]
    command += ["--snakefile", SNAKEFILE, *others]
    refuse_templates(command)
    # PuLP's solver and the cluster's jobs are looked up on the PATH, which may lack this environment.
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)])
    # Without PYTHONSAFEPATH, a file such as random.py in the working folder would be imported in the library's place.
    return command, os.environ | {"PATH": path, "PYTHONSAFEPATH": "1"}
