"""What this machine or cluster offers, and what a model's jobs need of it."""

import math
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import psutil

from anchorprobe.config.options import Size
from anchorprobe.config.paths import Wildcards
from anchorprobe.errors import AnchorprobeError
from anchorprobe.models.placement import ROWS, ROWS_ON_GPU, Hardware
from anchorprobe.runner import internals
from anchorprobe.runner.admission import DISK, MOST_WORKERS
from anchorprobe.runner.preemption import with_ended_jobs_failed
from anchorprobe.runner.stamps import JobSpec
from anchorprobe.runtime.cuda import gpu_problem
from anchorprobe.runtime.gpus import require_gpus, visible_gpus
from anchorprobe.study import needs
from anchorprobe.study.costs import Costs
from anchorprobe.study.study import Study
from anchorprobe.study.workload import Workloads

CLUSTER_THREADS = 4
# On a CPU, a shard takes a few minutes up to this product of billions of parameters and tokens of a question.
FULL_PACE, LEAST_PACE, USUAL_TOKENS = 40, 1 / 16, 15


@dataclass(frozen=True)
class Machine:
    """Snakemake asks for each resource of each job, so whatever cannot change during a run is worked out once."""

    workflow: internals.Workflow
    study: Study
    whole_study: Callable[[], Iterable[JobSpec]]
    _known: dict[tuple[str, int], Costs] = field(default_factory=dict)  # by a model, and the date of its model.json

    @cached_property
    def is_cluster(self) -> bool:
        return internals.on_cluster(self.workflow)

    @cached_property
    def memory_mb(self) -> float:
        if self.is_cluster:
            return math.inf
        return internals.limit(self.workflow, "mem_mb") or int(
            needs.USABLE_MEMORY * psutil.virtual_memory().total / 1e6
        )

    @cached_property
    def gpu_slots(self) -> int:
        """How many one-GPU jobs can run on this machine at once; 0 if jobs run on the CPU."""
        present = len(visible_gpus()) * self.study.compute.jobs_per_gpu * needs.uses_gpus(self.study, cluster=False)
        limit = internals.limit(self.workflow, "gpu")
        return present if limit is None else min(present, limit)

    @cached_property
    def hardware(self) -> Hardware:
        if self.is_cluster:
            return needs.Cluster.of(self.study)
        on_gpu = needs.uses_gpus(self.study, cluster=False)
        cards = min(self.gpu_slots, len(visible_gpus()))
        return needs.hardware(self.study, on_gpu, self.memory_mb / 1000, cards or math.inf)

    def size(self, model: str) -> Size:
        return self.costs_of(model).sizes[model]

    def job_needs(self, model: str) -> needs.Needs:
        return self.costs_of(model).needs(model)

    def pace(self, job: Wildcards) -> float:
        """That of the job's `Shards`: a go takes a few minutes on a CPU, and fills the passes of an offloaded model."""
        if self.hardware.gpus:
            return ROWS_ON_GPU / ROWS if self.job_needs(job.model).room else 1
        tokens = self.workloads(job.dataset).question_tokens if job.dataset in self.study.datasets else USUAL_TOKENS
        return max(LEAST_PACE, min(1, FULL_PACE / (self.size(job.model).billions * tokens)))

    def gpus(self, model: str) -> int:
        return max(1, self.job_needs(model).gpus) if self.study.compute.device in ("auto", "cuda") else 0

    def fits_on_gpu(self, model: str) -> bool:
        """Whether the model's probes are fitted in its worker, on its first GPU."""
        return needs.uses_gpus(self.study, True) if self.is_cluster else 0 < self.gpus(model) <= self.gpu_slots

    def disk_mb(self, model: str) -> int:
        """Snakemake lowers this to the limit, so a model that is larger still runs, alone."""
        return self._disk_mb[model]

    @cached_property
    def _disk_mb(self) -> dict[str, int]:
        costs, jobs = self.costs(), [(job.step.cost, job.wildcards) for job in self.whole_study()]
        return {model: math.ceil(1000 * costs.activations_gb(model, jobs)) for model in self.study.models}

    def threads(self, model: str) -> int:
        """Runs go side by side where memory allows, since threads help only with a part of each job."""
        if self.study.compute.threads or self.is_cluster:
            return self.study.compute.threads or CLUSTER_THREADS
        if self.gpu_slots:  # a worker mostly waits for its GPU, so half of the cores are left to the other jobs
            return max(1, min(CLUSTER_THREADS, self.workflow.cores // (2 * self.gpu_slots)))
        runs = len(self.study.models) * min(len(self.study.datasets), MOST_WORKERS)
        fitting = int(self.memory_mb / 1000 / self.job_needs(model).memory_gb)
        return max(1, self.workflow.cores // max(1, min(runs, fitting)))

    @cached_property
    def workloads(self) -> Workloads:
        return Workloads(self.study)

    def costs_of(self, model: str) -> Costs:
        """They are worked out again when `resolve_model` has found the model's size."""
        date = 0
        if not internals.is_dry_run(self.workflow):
            with suppress(OSError):
                date = self._checkpoints[model].stat().st_mtime_ns
        if (model, date) not in self._known:
            self._known[model, date] = self.costs(model)
        return self._known[model, date]

    @cached_property
    def _checkpoints(self) -> dict[str, Path]:
        return {model: self.study.paths.checkpoint(model) for model in self.study.models}

    def costs(self, *models: str) -> Costs:
        study = self.study
        sizes = {model: needs.known_size(study, model) or needs.UNKNOWN_SIZE for model in models or study.models}
        if self.is_cluster:
            gpus = len(sizes) * needs.uses_gpus(study, True)
            return Costs(study, sizes, self.workloads, CLUSTER_THREADS, gpus, self.hardware)
        memory_gb = psutil.virtual_memory().total / 1e9
        return Costs(study, sizes, self.workloads, self.workflow.cores, self.gpu_slots, self.hardware, memory_gb)

    def set_limits(self, groups: list[str]) -> None:
        """Limit local jobs to the memory and GPUs that exist, and all jobs to the disk."""
        workflow = self.workflow
        if not self.study.keep_activations:
            internals.set_limit(workflow, DISK, math.ceil(1000 * needs.disk_limit_gb(self.study)))
        if self.is_cluster:
            internals.join_groups(workflow, groups)
            internals.amend_slurm_states(workflow, with_ended_jobs_failed)
            internals.set_limit(workflow, "model_worker", 1)  # the jobs of a group take turns
        else:
            internals.stop_polling(workflow)
            internals.set_limit(workflow, "mem_mb", int(self.memory_mb))
            if slots := self.gpu_slots:
                internals.set_limit(workflow, "gpu", slots)

    def require_gpus(self, models: set[str]) -> None:
        """Raise at once what the first job of one of these models would raise later."""
        if self.is_cluster or not models:
            return
        device = self.study.compute.device
        # Under conda, only the job has the torch to ask.
        if problem := gpu_problem(device, lambda: "") if internals.uses_conda(self.workflow) else gpu_problem(device):
            raise AnchorprobeError(problem)
        for model in models if self.gpu_slots else ():
            require_gpus(model, self.job_needs(model).gpus, min(self.gpu_slots, len(visible_gpus())))
