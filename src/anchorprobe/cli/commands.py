"""The `anchorprobe` command. Its imports wait until a subcommand needs them."""

import argparse
import io
import logging
import os
import re
import shlex
import sys
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from anchorprobe import SNAKEFILE
from anchorprobe.config.files import read_config, refuse_templates
from anchorprobe.errors import GO_ON, AnchorprobeError, explain

if TYPE_CHECKING:
    from anchorprobe.study.reading import LeftOut
    from anchorprobe.study.study import Study

WORKFLOW = Path(SNAKEFILE).parent


def main(arguments: list[str] | None = None) -> None:
    parser = _parser()
    options, others = parser.parse_known_args(arguments)
    options.others = others
    if options.command != "run" and options.others:
        parser.error(f"unrecognized arguments: {' '.join(options.others)}")
    logging.basicConfig(format="%(message)s")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # the terminal may lack a question's script
    try:
        {"init": _init, "check": _check, "plan": _plan, "run": _run, "score": _score}[options.command](options)
    except (AnchorprobeError, OSError) as error:
        sys.exit(f"Error: {explain(error)}")
    except KeyboardInterrupt:
        print("\nInterrupted." + f" {GO_ON}" * (options.command == "score"), file=sys.stderr)
        sys.exit(130)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="anchorprobe", description="How a language model knows that its own answer is wrong.", allow_abbrev=False
    )
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, summary: str, more: str = "") -> argparse.ArgumentParser:
        return commands.add_parser(
            name, help=summary, description=f"{summary[0].upper()}{summary[1:]}. {more}", allow_abbrev=False
        )

    init = command("init", "write a commented study file")
    init.add_argument("file", type=Path, nargs="?", default=Path("study.yaml"), help="default: study.yaml")
    check = command("check", "check a study's config, data and models, and show its prompts", "No weights are fetched.")
    plan = command("plan", "estimate a study's GPUs, memory, disk and time")
    run = command("run", "run a study to its report", "Other arguments go to snakemake; the default is --cores all.")
    for taker in (check, plan, run):
        taker.add_argument("--configfile", type=Path, action="append", default=[], help="a study file (default: demo)")
    for taker in (check, plan):
        taker.add_argument("--run-plugins", action="store_true", help="import the study's plugins, which runs them")
    plan.add_argument("--cluster", action="store_true", help="plan for GPU nodes, not for this machine")
    run.add_argument("--slurm", action="store_true", help="submit the jobs to SLURM")
    run.add_argument("--verbose", action="store_true", help="show Snakemake's own output in the place of the display")

    score = command("score", "add a detector's scores to a file of questions", "Rows without a response are answered.")
    score.add_argument("detector", help="a folder such as results/detectors/MODEL/DATASET, or a hub id")
    score.add_argument("--revision", help="of a detector on the hub")
    score.add_argument("file", type=Path, help="CSV, TSV, JSON, JSON Lines, Parquet or xlsx; or hub:ID[:CONFIG]:SPLIT")
    score.add_argument("--output", "-o", type=Path, required=True, help="the CSV file to write")
    score.add_argument(
        "--method", help="such as combined_knockout, probe, mop, pr or a plugin's (default: the detector's first)"
    )
    score.add_argument("--risk", type=float, help="add `accept`: at most this share of accepted answers is wrong")
    score.add_argument("--confidence", type=float, default=0.9, help="with which that holds (default: 0.9)")
    score.add_argument("--plugin", action="append", default=[], help="import this file or module, for its methods")
    score.add_argument(
        "--column",
        action="append",
        default=[],
        metavar="ROLE=NAME",
        help="as in question=text; response=false ignores one",
    )
    score.add_argument("--encoding", type=_encoding, help="the file's, such as windows-1250 (default: detected)")
    score.add_argument("--model", help="where the detector's model is now: a folder or a hub id")
    score.add_argument("--device", default="auto", choices=["auto", "cpu", "cuda", "mps"])
    score.add_argument("--allow-extractor", action="store_true", help="let the detector call its LLM span extractor")
    return parser


def _encoding(name: str) -> str:
    from anchorprobe.config.validation import text_encoding

    try:
        return text_encoding(name)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _init(options: argparse.Namespace) -> None:
    try:
        with options.file.open("xb") as file:
            file.write((WORKFLOW / "config" / "template.yaml").read_bytes())
    except FileExistsError:
        raise AnchorprobeError(f"{options.file} exists, and is left as it is. Give another name.") from None
    print(f"Wrote {options.file}. Edit it, then run: anchorprobe check --configfile {shlex.quote(str(options.file))}")


def _check(options: argparse.Namespace) -> None:
    study, left_out = _study(options)
    from anchorprobe.cli.check import check_study
    from anchorprobe.cli.trust import what_it_trusts

    problems = []
    for found in chain(what_it_trusts(study, left_out), check_study(study)):
        if isinstance(found, str):
            print(re.sub(r"[\0-\x08\x0b-\x1f\x7f-\x9f]", "�", found))  # a question must not steer the terminal
        else:
            problems.append(str(found))
    if problems:
        raise AnchorprobeError("\nError: ".join(problems))
    print("\nNo problem found.")


def _plan(options: argparse.Namespace) -> None:
    study, left_out = _study(options)
    from anchorprobe.cli.plan import describe_plan

    print(describe_plan(study, options.cluster))
    if left_out.plugins:
        print("Warning: the plugins' work is left out. --run-plugins counts it, and runs their code to do so.")


def _run(options: argparse.Namespace) -> None:
    # Each of Snakemake's list options takes all that follows it, so one that takes a single value comes last.
    command = [sys.executable, "-m", "snakemake"]
    command += ["--configfile", *map(str, options.configfile)] if options.configfile else []
    flags = {argument.split("=")[0] for argument in options.others}
    if not (options.verbose or flags & {"--logger", "--quiet", "-q"}):
        command += ["--logger", "anchorprobe"]
    if options.slurm:
        command += ["--profile", str(WORKFLOW / "profiles" / "slurm")]
    elif not {"--profile", "--executor", "-e"} & flags:
        command += ["--cores", "all"]  # on a cluster, this would cap all jobs together at the submit node's cores
    # Snakemake would prefer a profile that lies in the working folder, and a profile can run code.
    command += ["--workflow-profile", str(WORKFLOW / "profiles" / "default")]
    command += ["--snakefile", SNAKEFILE, *options.others]
    refuse_templates(command)
    # PuLP's solver and the cluster's jobs are looked up on the PATH, which may lack this environment.
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)])
    # Without PYTHONSAFEPATH, a file such as random.py in the working folder would be imported in the library's place.
    os.execve(sys.executable, command, os.environ | {"PATH": path, "PYTHONSAFEPATH": "1"})


def _score(options: argparse.Namespace) -> None:
    import anchorprobe
    from anchorprobe.config.paths import DetectorPaths
    from anchorprobe.detectors.saved import load_detector
    from anchorprobe.detectors.scoring.score_file import parse_columns, questions_file, score_file
    from anchorprobe.detectors.sharing import detector_folder
    from anchorprobe.runtime.storage import file_digest

    paths = DetectorPaths(detector_folder(options.detector, options.revision))

    def load() -> "anchorprobe.Detector":
        given = {"device": options.device, "allow_extractor": options.allow_extractor, "plugins": options.plugin}
        return anchorprobe.Detector.load(paths.folder, options.model, **given)

    columns = parse_columns(options.column)
    described = [paths.description(), paths.description(options.method or "")]  # each holds the hash of its tensors
    identity = list(map(file_digest, filter(Path.is_file, [*described, *map(Path, options.plugin)])))
    spans = paths.description().is_file() and bool(load_detector(paths)[0].token_layers)
    scoring = {"method": options.method, "risk": options.risk, "confidence": options.confidence}
    with questions_file(options.file, columns) as source:
        notes = score_file(load, source, options.output, columns, identity, options.encoding, spans, **scoring)
    noted = ", ".join(f"{count} {note}" for note, count in notes.items() if note)
    print(f"Wrote {notes.sum()} rows to {options.output}." + (f" See the column `note` for: {noted}." if noted else ""))


def _study(options: argparse.Namespace) -> tuple["Study", "LeftOut"]:
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    from anchorprobe.study.reading import LeftOut, parse_study, without_plugins

    if len(options.configfile) > 1:
        raise AnchorprobeError(f"{options.command} takes one --configfile.")
    config = read_config(options.configfile[0] if options.configfile else WORKFLOW / "config" / "config.yaml")
    config, left_out = (config, LeftOut()) if options.run_plugins else without_plugins(config)
    return parse_study(config), left_out
