"""Joins the runner to Snakemake's main process: it reads the study, and tells Snakemake which results are stale."""

import json
import math
import os
import re
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import Any

import anchorprobe
from anchorprobe.config.files import read_config
from anchorprobe.config.joins import require_one_origin
from anchorprobe.config.paths import Wildcards
from anchorprobe.errors import AnchorprobeError
from anchorprobe.models.checkpoints import stored_parts
from anchorprobe.runner import internals, messages, migrate
from anchorprobe.runner.machine import Machine
from anchorprobe.runner.outdated import retire_report
from anchorprobe.runner.ownership import require_own_results, take_results
from anchorprobe.runner.stamps import JobSpec, Stamps
from anchorprobe.steps.step import Files, Step
from anchorprobe.study.reading import parse_study

TIME_MARGIN = 3  # a job's time limit, over its estimate
JOBS_VARIABLE = "ANCHORPROBE_JOBS"  # a file in which to list the jobs, for `plan`


class WorkflowRunner:
    """`groups` are the names of the rules' groups, each of which becomes one cluster job for each model."""

    def __init__(self, workflow: internals.Workflow, config: Mapping[str, Any], groups: list[str]) -> None:
        self._workflow, self._started = workflow, time.time()
        self._results_dir = config.get("results_dir", "results")
        self._steps: dict[Callable[..., object], tuple[type[Step], dict[str, str]]] = {}  # by the rule's param
        self._specs: dict[str, JobSpec] = {}
        self._jobs: dict[str, Any] = {}  # Snakemake's
        self._is_current: dict[str, bool] = {}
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
            self.machine = Machine(workflow, self.study)
            for model in self.study.models:  # Snakemake would bury a refusal in a traceback
                self.machine.job_needs(model)
        internals.before_choosing_jobs(workflow, lambda: self.machine.set_limits(groups), self._mark_stale)

    @property
    def job_config(self) -> dict[str, object]:
        """What every job is told. None of it changes a result, unless a step's settings say so too."""
        return {
            **self.study.model_dump(include={"results_dir", "compute"}),
            "plugins": list(self.study.plugins),
            "snakemake_pid": os.getpid(),
            "library": str(Path(anchorprobe.__file__).parents[1]),
        }

    def step(self, kind: type[Step], **fixed: str) -> Callable[..., object]:
        """A rule's param `step`, which gives its job the step and its settings. `fixed` count as further wildcards."""

        def param(wildcards: Any, resources: Any) -> dict[str, object]:
            # Since this takes `resources`, Snakemake leaves it out of its own reasons to rerun.
            own = Wildcards(**wildcards, **fixed)
            try:
                spec = self._spec(next(rule for rule, known in self._params.items() if known is param), own)
            except AnchorprobeError:  # Snakemake would bury it in a traceback, and `_mark_stale` meets it again
                return {}
            loads = bool(resources.get("model_worker"))
            room = self.machine.job_needs(own.model).room if loads else None
            return {
                "name": spec.name,
                "wildcards": own._asdict(),
                "class": f"{kind.__module__}:{kind.__name__}",
                "fields": spec.step.model_dump(mode="json"),
                "ancient": list(map(str, spec.ancient)),
                "online": kind.online,
                # Snakemake lowers a job's `gpu` to the limit without a word, so the job is told the true need.
                "gpus": self.machine.gpus(own.model) if resources.get("gpu") else 0,
                "room": room and asdict(room),
                "pace": self.machine.pace(own) if loads else 1,
            }

        self._steps[param] = kind, fixed
        return param

    def minutes(self, rule: str, wildcards: Any) -> int:
        """The time limit of a job that may load its model. Those of a group add up, and so share the load's time."""
        kind, fixed = next(self._steps[param] for known, param in self._params.items() if known.name == rule)
        own = Wildcards(**wildcards, **fixed)
        name = _job_name(kind, own)
        work = TIME_MARGIN * self.machine.costs(own.model).job_seconds(name.partition("/")[0], own) / 60
        sharing = internals.group_size(self._workflow, self._jobs[name]) if name in self._jobs else 1
        return math.ceil(work + self.machine.job_needs(own.model).load_minutes / sharing)

    def on_start(self) -> None:
        """Stop at once if a job cannot succeed, and give the jobs to the display."""
        jobs = {job: own for job in internals.jobs_to_run(self._workflow) if (own := self._identify(job))}
        with self._stopping():
            self.machine.require_gpus({own.model for job, (_, own) in jobs.items() if job.resources.get("gpu")})
            for model in {
                own.model for name, own in jobs.values() if name.startswith(("detector/", "token_detector/"))
            }:
                self._require_folders(model)
        names = {name for name, _ in jobs.values()}
        if "report" in names and not all(map(self._is_current.get, names)):  # such as a new model's jobs
            retire_report(self.study.paths)
        messages.show_jobs(self.study, {str(job.log[0]): own for job, own in jobs.items()}, self.machine.costs)

    def on_success(self) -> None:
        if internals.builds_everything(self._workflow):
            messages.print_results(self.study)
        messages.print_corrections(self.study)

    def on_error(self) -> None:
        messages.print_causes(self.study.paths, self._started)

    def _mark_stale(self, jobs: list[Any]) -> None:
        """Have the stamps, and not the files' dates, decide which jobs run."""
        with self._stopping():
            stamps = self._stamps
            for job in jobs:
                if (found := self._identify(job)) and found[0] not in self._is_current:
                    spec = self._spec(job.rule, found[1])
                    self._is_current[spec.name] = not stamps or stamps.is_current(spec)
                    self._jobs[spec.name] = job
                    internals.ignore_dates(job)
                    if not self._is_current[spec.name]:
                        internals.force(self._workflow, job)
            if stamps and (stale := [name for name, is_current in self._is_current.items() if not is_current]):
                require_one_origin(self.study.paths, stamps.all(), stale)
            if listing := os.environ.get(JOBS_VARIABLE):
                named = filter(None, map(self._identify, jobs))
                Path(listing).write_text(json.dumps([(name.partition("/")[0], own) for name, own in named]))

    @cached_property
    def _stamps(self) -> Stamps | None:
        """Lock and convert the results. In the Snakemake that a cluster starts for one job, no stamp is needed."""
        if not internals.is_main_process(self._workflow):
            return None
        # Snakemake's own lock is in the working folder, which two runs need not share.
        may_write = internals.runs_jobs(self._workflow) and take_results(self.study, *self._owner)
        return migrate.converted(self.study, self._describe, may_write)

    @cached_property
    def _params(self) -> dict[Any, Any]:
        """The param `step` of each rule that runs one."""
        found = internals.rules_by_param(self._workflow, "step")
        return {rule: param for rule, param in found.items() if param in self._steps}

    def _identify(self, job: Any) -> tuple[str, Wildcards] | None:
        """The name and wildcards of one of Snakemake's jobs, if it runs a step."""
        if job.rule not in self._params:
            return None
        kind, fixed = self._steps[self._params[job.rule]]
        own = Wildcards(**job.wildcards, **fixed)
        return _job_name(kind, own), own

    def _spec(self, rule: Any, own: Wildcards) -> JobSpec:
        kind = self._steps[self._params[rule]][0]
        if (name := _job_name(kind, own)) not in self._specs:
            step, named = kind.of(self.study, own), {key: getattr(own, key) for key in internals.wildcard_names(rule)}
            inputs, outputs, ancient = internals.files_of(rule, named)
            self._specs[name] = JobSpec(name, step, Files.of(inputs), Files.of(outputs), ancient)
        return self._specs[name]

    def _describe(self, job: str) -> JobSpec | None:
        """The job of that name, whether or not this run asks for it. None if the study can have no such job."""
        first, *values = job.split("/")
        for rule, param in self._params.items():
            kind, fixed = self._steps[param]
            if _job_name(kind, Wildcards(**fixed)) == first:
                names = [name for name in Wildcards._fields if name in internals.wildcard_names(rule)]
                with suppress(KeyError, ValueError, AnchorprobeError):
                    return self._spec(rule, Wildcards(**dict(zip(names, values, strict=True)), **fixed))
        return None

    def _require_folders(self, model: str) -> None:
        """Snakemake deletes a saved detector before its job starts, so that job must not lack its model."""
        options, parts = self.study.models[model], stored_parts(self.study.paths.checkpoint(model))
        for part in (parts[name] for name in (options.id, options.adapter) if name in parts):
            if part.local and not part.folder.is_dir():
                raise AnchorprobeError(
                    f"The detectors of {model} are out of date, and there is no model at {part.id}. Put it back, set "
                    "`detectors: false`, or ask for a figure of ΔP alone."
                )

    @contextmanager
    def _stopping(self) -> Iterator[None]:
        try:
            yield
        except AnchorprobeError as error:
            messages.stop(error, self._results_dir)


def _job_name(kind: type[Step], own: Wildcards) -> str:
    return "/".join([own.shared_pass or kind.name, *filter(None, own._replace(shared_pass=""))])
