"""What `plan` and a long run say of a faster setting."""

from collections import defaultdict
from collections.abc import Iterable

from anchorprobe.config.paths import Wildcards
from anchorprobe.runner.terminal.display import about
from anchorprobe.runtime.processor import cpu_has_bfloat16
from anchorprobe.study.costs import Costed, Costs

WORTH_SAYING_SECONDS = 120


def bfloat16_advice(costs: Costs, jobs: Iterable[tuple[Costed, Wildcards]]) -> list[str]:
    """A line if the jobs would be done much sooner on this machine's CPU in bfloat16, and else none."""
    if costs.gpus or not cpu_has_bfloat16():
        return []
    saved: dict[str, float] = defaultdict(float)
    for cost, job in jobs:
        if job.model in costs.sizes and costs.study.models[job.model].dtype == "auto":
            saved[job.model] += costs.saved_by_bfloat16(cost, job)
    if sum(saved.values()) < WORTH_SAYING_SECONDS:
        return []
    return [
        f"This processor has AVX512-BF16, so `dtype: bfloat16` for {', '.join(saved)} would save "
        f"{about(sum(saved.values()))}. That changes some answers and verdicts, so finished runs are computed again."
    ]
