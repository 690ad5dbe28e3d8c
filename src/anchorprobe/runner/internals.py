"""Every use of Snakemake's objects beyond what its manual describes.

Snakemake has no public way to do these. The workflow's tests cover each, so a release that changes one is noticed.
"""

import math
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

Workflow = Any  # the library never imports Snakemake


def included_folder(workflow: Workflow) -> Path:
    """The folder of the rules file that is being read, also in a module."""
    return Path(str(workflow.current_basedir))


def study_is_given(workflow: Workflow, config: Mapping[str, object]) -> bool:
    """Whether the study comes from --configfile or from a workflow that uses this one as a module."""
    return bool(workflow.config_settings.configfiles if workflow.modifier.is_main_snakefile() else config)


def study_files(workflow: Workflow) -> list[Path]:
    """Those given with --configfile."""
    return list(map(Path, workflow.config_settings.configfiles or ()))


def runs_jobs(workflow: Workflow) -> bool:
    """False in a dry run, and under options such as --summary and --report."""
    return workflow.executor_plugin is not None and not workflow.dryrun


def uses_conda(workflow: Workflow) -> bool:
    return any(method.name == "CONDA" for method in workflow.deployment_settings.deployment_method)


def is_main_process(workflow: Workflow) -> bool:
    """False in the Snakemake that a cluster starts for a single job."""
    return workflow.is_main_process


def on_cluster(workflow: Workflow) -> bool:
    """Also in a dry run for one, whose only sign is the `use_threads` that every remote executor gets."""
    return (
        workflow.non_local_exec or workflow.remote_exec or (workflow.dryrun and workflow.execution_settings.use_threads)
    )


def builds_everything(workflow: Workflow) -> bool:
    return not workflow.dag_settings.targets or "all" in workflow.dag_settings.targets


def before_choosing_jobs(
    workflow: Workflow, prepare: Callable[[], None], callback: Callable[[list[Any]], None]
) -> None:
    """Call `prepare` before the graph is built, and `callback` with its jobs before Snakemake decides which run."""
    build = workflow._build_dag

    def build_with_callback() -> None:
        dag, choose = workflow.dag, workflow.dag.update_needrun

        async def choose_after_callback(*arguments: Any, **named: Any) -> None:
            callback(list(dag.jobs))
            # With `bfs`, Snakemake skips the reasons of every job after one that runs. Where only an `ancient` input
            # joins the two, the later job would then not run, even if it is forced.
            dag.bfs = lambda *_: ()
            try:
                await choose(*arguments, **named)
            finally:
                del dag.bfs
            for job in dag.jobs:  # worked out before any group was formed, and a dry run would keep them
                job._resources = None

        dag.update_needrun = choose_after_callback
        prepare()
        build()

    workflow._build_dag = build_with_callback


def force(workflow: Workflow, job: Any) -> None:
    """Do what --forcerun does for this job."""
    workflow.dag.forcefiles.update(job.output)


def ignore_dates(job: Any) -> None:
    """Keep the job from running only because an input is newer than its outputs. No rerun trigger turns that off."""
    kind: type = type(job)
    job.__class__ = _always_newer(kind)


@cache
def _always_newer(kind: type) -> type:
    async def never(job: Any) -> float:
        return math.inf

    return type(kind.__name__, (kind,), {"__slots__": (), "output_mintime": property(never)})


def rules_by_param(workflow: Workflow, name: str) -> dict[Any, Any]:
    """The function that each rule has as that param, if it has one."""
    return {rule: found for rule in workflow.rules if callable(found := rule.params.get(name))}


def wildcard_names(rule: Any) -> set[str]:
    return set(rule.wildcard_names)


def files_of(rule: Any, wildcards: dict[str, str]) -> tuple[dict[str, Any], dict[str, Any], list[Path]]:
    """The named inputs and outputs of one of the rule's jobs, and the inputs that are marked `ancient`."""
    inputs, outputs = rule.expand_input(wildcards)[0], rule.expand_output(wildcards)[0]
    return dict(inputs.items()), dict(outputs.items()), [Path(path) for path in inputs if path.is_ancient]


def limit(workflow: Workflow, resource: str) -> int | None:
    """What --resources or `set_limit` allows, or None."""
    given = workflow.global_resources.get(resource)
    return None if given is None else given.value


def set_limit(workflow: Workflow, resource: str, value: int) -> None:
    """Do what --resources does."""
    workflow.register_resource(resource, value)


def jobs_to_run(workflow: Workflow) -> list[Any]:
    return list(workflow.dag.needrun_jobs())


def join_groups(workflow: Workflow, groups: Iterable[str]) -> None:
    """Do what --group-components does, so that all jobs of each group share one cluster job, unless the user says."""
    settings = workflow.group_settings
    settings.group_components = dict.fromkeys(groups, 10**6) | dict(settings.group_components)


def group_size(workflow: Workflow, job: Any) -> int:
    """How many jobs share this one's cluster job. It is 1 until the groups are formed."""
    group = workflow.dag.get_job_group(job)
    return len(group.jobs) if group else 1


def stop_polling(workflow: Workflow) -> None:
    """Lift the default limit of 100 jobs a second, which no flag does.

    Under any limit, every job that ends adds a timer that wakes the scheduler each second for the rest of the run.
    """
    settings = workflow.scheduling_settings
    if (rate := settings and settings.max_jobs_per_timespan) and (rate.max_jobs, rate.timespan) == (100, 1):
        settings.max_jobs_per_timespan = None


def running_jobs(dag: Any) -> list[Any]:
    return list(dag.workflow.scheduler.running)


def job_model(job: Any) -> tuple[str, bool]:
    """The model of a job or a group of jobs, if it has one, and whether it runs in that model's worker."""
    first = _members(job)[0]
    return first.wildcards.get("model") or "", bool(first.resources.get("model_worker"))


def job_order(job: Any) -> str:
    """Puts jobs of one priority in the same order in every run."""
    return min(str(member.log or member.output) for member in _members(job))


def _members(job: Any) -> list[Any]:
    return list(job.jobs) if job.is_group() else [job]
