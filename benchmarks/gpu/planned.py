"""The GPU memory that `anchorprobe plan` expects of a model."""

import re
from pathlib import Path

from transformers import PreTrainedModel

from benchmarks.studies import anchorprobe


def planned_gb(model: PreTrainedModel, folder: Path) -> str:
    config, dtype = model.config, str(model.dtype).removeprefix("torch.")
    size = {"billions": model.num_parameters() / 1e9, "layers": config.num_hidden_layers, "width": config.hidden_size}
    study = {"models": {"random": {"id": "random", "dtype": dtype, "size": size}}, "datasets": {"cities": {}}}
    plan = anchorprobe(folder, study, "plan", "--cluster")
    heading, row = re.findall(r"^(.*GPU memory GB).*\n(.*)", plan, re.MULTILINE)[0]
    return row[: len(heading)].split()[-1]  # the table's columns are aligned on the right
