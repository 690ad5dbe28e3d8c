"""Joins the runner to Snakemake's main process: it reads the study, and tells Snakemake which results are stale."""

import json
import math
import os
import re
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import Any, NoReturn

import anchorprobe
from anchorprobe.config.files import read_config
from anchorprobe.config.joins import require_one_origin
from anchorprobe.config.paths import Wildcards
from anchorprobe.errors import AnchorprobeError
from anchorprobe.models.checkpoints import stored_parts
from anchorprobe.runner import internals, messages, migrate
from anchorprobe.runner.graph import Graph, Jobs, RuleStep
from anchorprobe.runner.machine import Machine
from anchorprobe.runner.outdated import bring_back, retire
from anchorprobe.runner.ownership import require_own_results, take_results
from anchorprobe.runner.stamps import JobSpec, Stamps
from anchorprobe.steps.step import Step
from anchorprobe.study.reading import parse_study

TIME_MARGIN = 3  # a job's time limit, over its estimate
JOBS_VARIABLE = "ANCHORPROBE_JOBS"  # for `plan`: a file with targets, which gets their jobs, and none is run


class WorkflowRunner:
    """`groups` are the names of the rules' groups, each of which becomes one cluster job for each model."""

    def __init__(self, workflow: internals.Workflow, config: Mapping[str, Any], groups: list[str]) -> None:
        self._workflow, self._started = workflow, time.time()
        self._results_dir = config.get("results_dir", "results")
        self._targets: list[str] = []  # of the whole study
        self._jobs: dict[str, Any] = {}  # Snakemake's, by name
        self._retired: set[Path] = set()
        home = internals.included_folder(workflow).parents[1]
        # Snakemake would merge a user's file into a `configfile:`, and so run the default models as well.
        default, files = home / "config" / "config.yaml", internals.study_files(workflow)
        is_given = internals.study_is_given(workflow, config) or {"models", "datasets"} <= set(config)
        self._owner = files, not is_given or [file.resolve() for file in files] == [default.resolve()]
        with self._stopping():
            if re.search("[{}]", str(home)):
                raise AnchorprobeError(
                    f"The workflow lies in {home}, and Snakemake reads the braces there as a pattern. Move or install "
                    "anchorprobe elsewhere. The folder that you run it in may have any name."
                )
            self.study = parse_study({**({} if is_given else read_config(default)), **config})
            if internals.is_main_process(workflow):
                require_own_results(self.study, *self._owner)
            self.graph = Graph(workflow, self.study)
            self.machine = Machine(workflow, self.study, lambda: self._whole_study.values())
            internals.before_choosing_jobs(workflow, lambda: self._prepare(groups), self._mark_stale)

    @property
    def job_config(self) -> dict[str, object]:
        """What every job is told. None of it changes a result, unless a step's settings say so too."""
        return {
            **self.study.model_dump(include={"results_dir", "compute"}),
            "plugins": list(self.study.plugins),
            "snakemake_pid": os.getpid(),
            "library": str(Path(anchorprobe.__file__).parents[1]),
        }

    def step(
        self, kind: type[Step], settings: Callable[[Wildcards], dict[str, object]] | None = None, **fixed: str
    ) -> Callable[..., object]:
        """A rule's param `step`, which gives its job the step and its settings. `fixed` count as further wildcards."""

        def param(wildcards: Any, output: Any) -> dict[str, object]:
            # Since this takes `output`, Snakemake leaves it out of its own reasons to rerun.
            if internals.is_dry_run(self._workflow):
                return {}
            try:
                job = self.graph.job(self.graph.rule_with[param], dict(wildcards.items()))
            except AnchorprobeError:  # Snakemake would bury it in a traceback, and `_mark_stale` meets it again
                return {}
            return self._request(job, self.graph.rule_with[param])

        self.graph.steps[param] = RuleStep(kind, fixed, settings)
        return param

    def _request(self, job: JobSpec, rule: Any) -> dict[str, object]:
        """All that the job's process is told. What `model` holds counts only if its resources give it the model."""
        own = job.wildcards
        model: dict[str, object] = {"gpus": 0, "room": None, "pace": 1}
        if own.model in self.study.models:
            room, gpus = self.machine.job_needs(own.model).room, self.machine.gpus(own.model)
            model = {"gpus": gpus, "room": room and asdict(room), "pace": self.machine.pace(own)}
        return {
            "name": job.name,
            "wildcards": own._asdict(),
            "class": _class_name(job),
            "fields": job.step.model_dump(mode="json"),
            "inputs": internals.inputs_of(rule, own._asdict())[0],
            "shared": {str(asked): str(path) for asked, path in job.inputs.located.items() if asked != path},
            "writers": {str(path): name for path in job.inputs.paths() if (name := self.graph.writer_name(path))},
            "ancient": list(map(str, job.ancient)),
            "online": job.step.online,
            "model": model,
        }

    def minutes(self, rule: str, wildcards: Any) -> int:
        """The time limit of a job that may load its model. Those of a group add up, and so share the load's time."""
        job = self.graph.job(internals.rule_named(self._workflow, rule), dict(wildcards.items()))
        model = job.wildcards.model
        work = TIME_MARGIN * self.machine.costs_of(model).job_seconds(job.step.cost, job.wildcards) / 60
        sharing = internals.group_size(self._workflow, self._jobs[job.name]) if job.name in self._jobs else 1
        return math.ceil(work + self.machine.job_needs(model).load_minutes / sharing)

    def activations(self, targets: Iterable[str], model: str) -> tuple[list[Path], list[Path]]:
        """Of the model's jobs behind the targets: their folders of activations, and all that is made from those."""
        jobs = [job for job in self.graph.behind(targets).values() if job.wildcards.model == model]
        folders = {folder for job in jobs for folder in job.step.freeable(job.outputs)}
        readers = [job for job in jobs if any(path.parent in folders for path in job.inputs.paths())]
        return sorted(folders), [path for job in readers for path in job.outputs.paths() if path.parent not in folders]

    def require_free(self, experiment: str) -> None:
        """An experiment's name becomes that of a rule and of a table, so none of those read so far may have it."""
        with self._stopping():
            if experiment in internals.names_taken(self._workflow, self.study.paths.table(experiment).parent):
                raise AnchorprobeError(f"A plugin uses the name {experiment!r}, which is taken. Choose another.")

    def all_read(self, targets: Iterable[str]) -> None:
        """The Snakefile calls this after its last rule, with the files of the whole study."""
        self._targets = list(targets)
        if listing := os.environ.get(JOBS_VARIABLE):
            with self._stopping():
                self._list_jobs(Path(listing))

    def on_start(self) -> None:
        """Stop at once if a job cannot succeed, and give the jobs to the display."""
        jobs = {job: own for job in internals.jobs_to_run(self._workflow) if (own := self._identify(job))}
        with self._stopping():
            self.machine.require_gpus({own.wildcards.model for job, own in jobs.items() if job.resources.get("gpu")})
        messages.show_jobs(self.study, {str(job.log[0]): own for job, own in jobs.items()}, self.machine.costs)

    def on_success(self) -> None:
        if internals.builds_everything(self._workflow):
            messages.print_results(self.study)
        if internals.has_target(self._workflow, "detectors"):
            messages.print_detectors(self.study)
        messages.print_corrections(self.study)
        messages.print_retired(self.study.paths, self._retired)

    def on_error(self) -> None:
        messages.print_causes(self.study.paths, self._started)

    def _prepare(self, groups: list[str]) -> None:
        with self._stopping():
            internals.remember_lookups(self._workflow)
            internals.check_script_once(self._workflow, self.graph.rules)
            self.machine.set_limits(groups)
            for model in self.study.models:  # Snakemake would bury a refusal in a traceback
                self.machine.job_needs(model)
            for rule in self.graph.rules:
                internals.redirect_inputs(rule, self.graph.shared)
            if self._stamps:
                len(self._whole_study)  # any mistake in a job's settings shows here, and not in a traceback

    def _list_jobs(self, listing: Path) -> NoReturn:
        """The rules tell which jobs the targets take, several times as fast as Snakemake builds its own graph."""
        files = internals.target_files(self._workflow, json.loads(listing.read_bytes()) or ["all"])
        for file in (file for file in files if not self.graph.makes(file)):
            raise AnchorprobeError(f"No rule makes {file}.")
        listing.write_text(json.dumps([(_class_name(job), job.wildcards) for job in self.graph.behind(files).values()]))
        sys.exit(0)

    def _mark_stale(self, jobs: list[Any]) -> None:
        """Have the stamps, and not the files' dates, decide which jobs run."""
        with self._stopping():
            new = {own.name: job for job in jobs if (own := self._identify(job)) and own.name not in self._jobs}
            asked = self.graph.behind(str(job.output[0]) for job in new.values()) if self._stamps else {}
            stale = self._stale(asked, tidy=not self._jobs) if asked else set()
            if self._may_write and all(self._identify(job) or not job.output for job in jobs):
                internals.skip_lock(self._workflow)  # ours covers these files, and no killed run leaves it behind
            self._jobs |= new
            for name, job in new.items():
                internals.ignore_dates(job)
                if name in stale:
                    internals.force(self._workflow, job)

    def _stale(self, asked: Jobs, tidy: bool) -> set[str]:
        """The jobs whose own stamps do not hold. With `tidy`, the folder is left with only what is current."""
        paths, stamps, tidy = self.study.paths, self._stamps, tidy and self._may_write
        today = self._whole_study | asked if tidy else asked
        if returned := bring_back(paths, today.values()) if self._may_write else set():
            stamps = migrate.converted(self.study, self.graph.named, may_write=True)
        assert stamps
        stale = {name for name, job in today.items() if not stamps.is_current(job)}
        if stale & set(asked):
            require_one_origin(paths, stamps.all(), sorted(stale & set(asked)))
        if tidy:
            affected = set(stale)
            for name, job in today.items():
                if any(writer and writer.name in affected for writer in map(self.graph.writer, job.shaping_inputs)):
                    affected.add(name)
            self._require_models(job for name, job in asked.items() if name in affected)
            self._retired = retire(stamps, self.graph, today, affected) - returned
        if returned or self._retired:
            internals.forget_files(self._workflow)
        return stale

    @cached_property
    def _whole_study(self) -> Jobs:
        return self.graph.behind(self._targets)

    @cached_property
    def stored_variants(self) -> list[Path]:
        return migrate.stored_variants(self.study, self.graph)

    @cached_property
    def _may_write(self) -> bool:
        """Lock the results, if this process is to run jobs. Snakemake's own lock is in the working folder."""
        is_main = internals.is_main_process(self._workflow)
        return is_main and internals.runs_jobs(self._workflow) and take_results(self.study, *self._owner)

    @cached_property
    def _stamps(self) -> Stamps | None:
        """Convert the results. In the Snakemake that a cluster starts for one job, no stamp is needed."""
        if not internals.is_main_process(self._workflow):
            return None
        return migrate.converted(self.study, self.graph.named, self._may_write)

    def _identify(self, job: Any) -> JobSpec | None:
        """One of Snakemake's jobs, if it runs a step."""
        return self.graph.job(job.rule, dict(job.wildcards.items())) if job.rule in self.graph.rules else None

    def _require_models(self, jobs: Iterable[JobSpec]) -> None:
        for model in {job.wildcards.model for job in jobs if job.step.always_loads}:
            options, parts = self.study.models[model], stored_parts(self.study.paths.checkpoint(model))
            for part in (parts[name] for name in (options.id, options.adapter) if name in parts):
                if part.local and not part.folder.is_dir():
                    raise AnchorprobeError(
                        f"The detectors of {model} are out of date, and there is no model at {part.id}. Put it back, "
                        "or ask for the target `figures`, which redraws those of ΔP without it."
                    )

    @contextmanager
    def _stopping(self) -> Iterator[None]:
        try:
            yield
        except AnchorprobeError as error:
            messages.stop(error, self._results_dir)


def _class_name(job: JobSpec) -> str:
    return f"{type(job.step).__module__}:{type(job.step).__name__}"
