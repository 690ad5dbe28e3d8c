"""Every use that the rules make of Snakemake's `workflow` object beyond what its manual describes.

Snakemake has no public way to do these. The workflow's tests cover each, so a release that changes one is noticed.
"""

from collections.abc import Iterable, Mapping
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
    return workflow.non_local_exec or workflow.remote_exec


def builds_everything(workflow: Workflow) -> bool:
    return not workflow.dag_settings.targets or "all" in workflow.dag_settings.targets


def force(workflow: Workflow, outputs: Iterable[Path]) -> None:
    """Do what --forcerun does for these files."""
    workflow.dag.forcefiles.update(map(str, outputs))


def limit(workflow: Workflow, resource: str) -> int | None:
    """What --resources or `set_limit` allows, or None."""
    given = workflow.global_resources.get(resource)
    return None if given is None else given.value


def set_limit(workflow: Workflow, resource: str, value: int) -> None:
    """Do what --resources does."""
    workflow.register_resource(resource, value)


def models_awaiting(workflow: Workflow, rule: str) -> set[str]:
    """The models that have a job of that rule to run."""
    return {job.wildcards.model for job in workflow.dag.needrun_jobs() if job.rule.name == rule}


def models_on_gpus(workflow: Workflow) -> set[str]:
    """The models that have a job to run which asks for a GPU."""
    return {job.wildcards.model for job in workflow.dag.needrun_jobs() if job.resources.get("gpu")}


def logs_awaited(workflow: Workflow) -> list[str]:
    """The log of each job that is to run."""
    return [str(job.log[0]) for job in workflow.dag.needrun_jobs() if job.log]


def join_groups(workflow: Workflow, groups: Iterable[str]) -> None:
    """Do what --group-components does, so that all jobs of each group share one cluster job, unless the user says."""
    settings = workflow.group_settings
    settings.group_components = dict.fromkeys(groups, 10**6) | dict(settings.group_components)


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
