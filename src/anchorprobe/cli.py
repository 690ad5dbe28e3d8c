"""The `anchorprobe` command. Its imports wait until a subcommand needs them."""

import argparse
import os
import sys
from pathlib import Path

from anchorprobe.errors import AnchorprobeError


def workflow_folder() -> Path:
    """Where the Snakefile is: inside an installed package, or at the top of a checkout."""
    package = Path(__file__).parent
    return package / "bundle" if (package / "bundle" / "Snakefile").exists() else package.parents[1]


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        prog="anchorprobe", description="How a language model knows that its own answer is wrong.", allow_abbrev=False
    )
    commands = parser.add_subparsers(dest="command", required=True)
    run = commands.add_parser(
        "run",
        help="run a study to its figures",
        description="Run a study in this folder. Other arguments go to snakemake; the default is --cores all.",
        allow_abbrev=False,
    )
    plan = commands.add_parser("plan", help="estimate each model's GPUs, memory and disk", allow_abbrev=False)
    for command in (run, plan):
        command.add_argument(
            "--configfile", type=Path, action="append", default=[], help="a study file (default: demo)"
        )
    run.add_argument("--slurm", action="store_true", help="submit the jobs to SLURM")
    plan.add_argument("--cluster", action="store_true", help="plan for GPU nodes, not for this machine")
    options, others = parser.parse_known_args(arguments)
    try:
        if options.command == "run":
            _run(options.configfile, options.slurm, others)
        elif others or len(options.configfile) > 1:
            plan.error("plan takes one --configfile, and no arguments for snakemake")
        else:
            _plan(options.configfile, options.cluster)
    except AnchorprobeError as error:
        sys.exit(f"Error: {error}")


def _run(configfiles: list[Path], slurm: bool, others: list[str]) -> None:
    from anchorprobe.study import read_config

    folder = workflow_folder()
    for file in configfiles:
        read_config(file)
    # Each of Snakemake's list options takes all that follows it, so one that takes a single value comes last.
    command = [sys.executable, "-m", "snakemake"]
    command += ["--configfile", *map(str, configfiles)] if configfiles else []
    if slurm:
        command += ["--profile", str(folder / "profiles" / "slurm")]
    elif not {"--profile", "--executor", "-e"} & {argument.split("=")[0] for argument in others}:
        command += ["--cores", "all"]  # on a cluster, this would cap all jobs together at the submit node's cores
    command += ["--snakefile", str(folder / "Snakefile"), *others]
    # PuLP's solver and the cluster's jobs are looked up on the PATH, which may lack this environment.
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)])
    os.execve(sys.executable, command, os.environ | {"PATH": path})


def _plan(configfiles: list[Path], cluster: bool) -> None:
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    from anchorprobe.hardware.plan import describe_plan
    from anchorprobe.study import parse_study, read_config

    file = configfiles[0] if configfiles else workflow_folder() / "config" / "config.yaml"
    print(describe_plan(parse_study(read_config(file)), cluster))
