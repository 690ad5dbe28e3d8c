"""The `anchorprobe` command. Its imports wait until a subcommand needs them."""

import argparse
import io
import logging
import math
import os
import re
import shlex
import sys
from collections.abc import Callable
from functools import cache
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

from anchorprobe.cli import evaluate
from anchorprobe.cli.snakemake_command import WORKFLOW, snakemake_command
from anchorprobe.config.files import read_config, with_settings
from anchorprobe.errors import GO_ON, AnchorprobeError, explain

if TYPE_CHECKING:
    from anchorprobe.config.paths import DetectorPaths
    from anchorprobe.detectors.scoring.detector import Detector
    from anchorprobe.study.reading import LeftOut

PAPER = WORKFLOW / "config" / "figures"  # a study for each of the paper's figures


def main(arguments: list[str] | None = None) -> None:
    parser = _parser()
    options, others = parser.parse_known_args(arguments)
    options.others = others
    # Where an option stands between the detector and the file, argparse takes the former for the latter.
    if options.command == "evaluate" and not options.detector and others and not others[0].startswith("-"):
        options.detector, options.file = str(options.file), Path(others.pop(0))
    if options.command != "run" and options.others:
        parser.error(f"unrecognized arguments: {' '.join(options.others)}")
    logging.basicConfig(format="%(message)s")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # the terminal may lack a question's script
    try:
        commands = {"init": _init, "check": _check, "plan": _plan, "run": _run, "score": _score, "evaluate": _evaluate}
        commands[options.command](options)
    except (AnchorprobeError, OSError) as error:
        sys.exit(f"Error: {explain(error)}")
    except KeyboardInterrupt:
        print("\nInterrupted." + f" {GO_ON}" * bool(getattr(options, "detector", None)), file=sys.stderr)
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
    figures = sorted(path.stem for path in PAPER.glob("*.yaml"))
    init.add_argument("--figure", choices=figures, help="write the study of this figure of the paper, and its control")
    check = command("check", "check a study's config, data and models, and show its prompts", "No weights are fetched.")
    plan = command("plan", "estimate a study's GPUs, memory, disk and time")
    run = command("run", "run a study to its report", "Other arguments go to snakemake; the default is --cores all.")
    for taker in (check, plan, run):
        taker.add_argument("--configfile", type=Path, action="append", default=[], help="a study file (default: demo)")
    several: dict[str, Any] = {"nargs": "+", "action": "extend", "default": []}
    for taker in (check, plan):
        taker.add_argument("--run-plugins", action="store_true", help="import the study's plugins, which runs them")
        taker.add_argument("--config", metavar="KEY=VALUE", help="in the place of the file's, as for run", **several)
    plan.add_argument("targets", nargs="*", metavar="TARGET", help="files or rules (default: the whole study)")
    plan.add_argument("--resources", metavar="NAME=N", help="the limits gpu and mem_mb, as for run", **several)
    plan.add_argument("--cluster", action="store_true", help="plan for GPU nodes, not for this machine")
    other = plan.add_argument_group("another machine", "What is left out is taken from this one.")
    other.add_argument("--gpus", type=_at_least(0, int), help="how many GPUs it has")
    other.add_argument("--gpu-gb", type=_at_least(1, float), help="the memory of each")
    other.add_argument("--memory-gb", type=_at_least(1, float), help="its own memory")
    other.add_argument("--cores", type=_at_least(1, int), help="how many cores it has")
    run.add_argument("--slurm", action="store_true", help="submit the jobs to SLURM")
    run.add_argument("--verbose", action="store_true", help="show Snakemake's own output in the place of the display")

    score = command("score", "add a detector's scores to a file of questions", "Rows without a response are answered.")
    _add_scoring(score, None, "the CSV file to write", "add `accept`: at most this share of accepted answers is wrong")
    audit = command("evaluate", "audit a detector, or any rivals' columns, on labelled rows", "Rivals need no model.")
    _add_scoring(audit, "?", "the folder for metrics.csv and audit.html", "check the promise of this risk")
    evaluate.add_options(audit)
    return parser


def _add_scoring(parser: argparse.ArgumentParser, detectors: Any, output: str, risk: str) -> None:
    """The arguments of a command that applies a detector to a file. `detectors` is their `nargs`."""
    add = parser.add_argument
    add("detector", nargs=detectors, help="a folder such as results/detectors/MODEL/DATASET, or a hub id")
    add("--revision", help="of a detector on the hub")
    add("file", type=Path, help="CSV, TSV, JSON, JSON Lines, Parquet or xlsx; or hub:ID[:CONFIG]:SPLIT")
    add("--output", "-o", type=Path, required=True, help=output)
    add("--method", help="such as combined_knockout, probe, mop, pr or a plugin's (default: the detector's first)")
    add("--risk", type=float, help=risk)
    add("--confidence", type=float, default=0.9, help="with which that holds (default: 0.9)")
    add("--plugin", action="append", default=[], help="import this file or module, for its methods")
    add(
        "--column",
        action="append",
        default=[],
        metavar="ROLE=NAME",
        help="as in question=text; response=false ignores one",
    )
    add("--encoding", type=_encoding, help="the file's, such as windows-1250 (default: detected)")
    add("--model", help="where the detector's model is now: a folder or a hub id")
    add("--device", default="auto", choices=["auto", "cpu", "cuda", "mps"])
    add("--allow-extractor", action="store_true", help="let the detector call its LLM span extractor")


def _encoding(name: str) -> str:
    from anchorprobe.config.validation import text_encoding

    try:
        return text_encoding(name)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _limit(given: str) -> tuple[str, int]:
    if not (found := re.fullmatch(r"(gpu|mem_mb)=(\d+)", given)):
        raise AnchorprobeError(f"plan cannot use --resources {given}. Give gpu=N or mem_mb=N, with a whole number.")
    return found[1], int(found[2])


def _at_least(least: float, kind: Callable[[str], float]) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not least <= (value := kind(text)) < math.inf:
            raise argparse.ArgumentTypeError(f"give a number of at least {least}")
        return value

    return number


def _init(options: argparse.Namespace) -> None:
    source = PAPER / f"{options.figure}.yaml" if options.figure else WORKFLOW / "config" / "template.yaml"
    try:
        with options.file.open("xb") as file:
            file.write(source.read_bytes())
    except FileExistsError:
        raise AnchorprobeError(f"{options.file} exists, and is left as it is. Give another name.") from None
    print(f"Wrote {options.file}. Edit it, then run: anchorprobe check --configfile {shlex.quote(str(options.file))}")


def _check(options: argparse.Namespace) -> None:
    config, left_out = _config(options)
    from anchorprobe.cli.check import check_study
    from anchorprobe.cli.trust import what_it_trusts
    from anchorprobe.study.reading import parse_study

    study, problems = parse_study(config), []
    for found in chain(what_it_trusts(study, left_out), check_study(study)):
        if isinstance(found, str):
            print(_harmless(found))
        else:
            problems.append(str(found))
    if study.plugins and not problems:  # only the rules know which names they take
        from anchorprobe.cli.targets import jobs_of

        jobs_of(config, study, [])
    if problems:
        raise AnchorprobeError("\nError: ".join(problems))
    print("\nNo problem found.")


def _plan(options: argparse.Namespace) -> None:
    # An option that takes a list also takes the targets that follow it.
    targets = options.targets + [given for given in options.config + options.resources if "=" not in given]
    options.config = [given for given in options.config if "=" in given]
    config, left_out = _config(options)
    from anchorprobe.cli.plan import Planned, describe_plan
    from anchorprobe.cli.targets import jobs_of
    from anchorprobe.study.reading import parse_study

    limits = dict(_limit(given) for given in options.resources if "=" in given)
    if options.cluster and (limits or options.gpus is not None or options.memory_gb or options.cores):
        raise AnchorprobeError(
            "A cluster's job gets what it asks for, so --cluster takes only --gpu-gb. To limit a model's GPUs, set "
            "models.NAME.gpus."
        )
    study = parse_study(config)
    machine = Planned(options.cluster, options.gpus, options.gpu_gb, options.memory_gb, options.cores, limits)
    print(describe_plan(study, machine, jobs_of(config, study, targets), bool(targets)))
    if left_out.plugins:
        print("Warning: the plugins' work is left out. --run-plugins counts it, and runs their code to do so.")


def _run(options: argparse.Namespace) -> None:
    command, environment = snakemake_command(options.configfile, options.others, not options.verbose, options.slurm)
    os.execve(sys.executable, command, environment)


def _detector(options: argparse.Namespace) -> tuple["DetectorPaths", Callable[[], "Detector"], object]:
    """Where it is, how to load it, and what tells it from any other."""
    import anchorprobe
    from anchorprobe.config.paths import DetectorPaths
    from anchorprobe.detectors.sharing import detector_folder
    from anchorprobe.runtime.plugins import load_plugin
    from anchorprobe.runtime.storage import file_digest

    paths = DetectorPaths(detector_folder(options.detector, options.revision))

    @cache
    def load() -> "Detector":
        given = {"device": options.device, "allow_extractor": options.allow_extractor, "plugins": options.plugin}
        return anchorprobe.Detector.load(paths.folder, options.model, **given)

    described = [paths.description(), paths.description(options.method or "")]  # each holds the hash of its tensors
    plugins = [load_plugin(one).digest for one in options.plugin]
    return paths, load, [*map(file_digest, filter(Path.is_file, described)), *plugins]


def _evaluate(options: argparse.Namespace) -> None:
    print(_harmless(evaluate.evaluate(options, _detector(options)[1:] if options.detector else None)))


def _score(options: argparse.Namespace) -> None:
    from anchorprobe.detectors.saved import load_detector
    from anchorprobe.detectors.scoring.score_file import parse_columns, questions_file, score_file

    (paths, load, identity), columns = _detector(options), parse_columns(options.column)
    spans = paths.description().is_file() and bool(load_detector(paths)[0].token_layers)
    scoring = {"method": options.method, "risk": options.risk, "confidence": options.confidence}
    with questions_file(options.file, columns) as source:
        notes = score_file(load, source, options.output, columns, identity, options.encoding, spans, **scoring)
    noted = ", ".join(f"{count} {note}" for note, count in notes.items() if note)
    print(f"Wrote {notes.sum()} rows to {options.output}." + (f" See the column `note` for: {noted}." if noted else ""))


def _harmless(text: str) -> str:
    """A user's text must not steer the terminal."""
    return re.sub(r"[\0-\x08\x0b-\x1f\x7f-\x9f]", "�", text)


def _config(options: argparse.Namespace) -> tuple[dict[str, object], "LeftOut"]:
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    from anchorprobe.study.reading import LeftOut, without_plugins

    if len(options.configfile) > 1:
        raise AnchorprobeError(f"{options.command} takes one --configfile.")
    config = read_config(options.configfile[0] if options.configfile else WORKFLOW / "config" / "config.yaml")
    config = with_settings(config, options.config)
    return (config, LeftOut()) if options.run_plugins else without_plugins(config)
