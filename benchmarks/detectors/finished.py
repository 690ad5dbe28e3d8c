"""A finished study, with one of its models loaded as a user would load it."""

from functools import cached_property
from pathlib import Path

import pandas as pd
from transformers import AutoModelForCausalLM, PreTrainedModel

from anchorprobe import Detector, Run
from anchorprobe.config.options import ComputeOptions
from anchorprobe.config.paths import StudyPaths
from anchorprobe.models.checkpoints import Checkpoint, fetch
from anchorprobe.models.session import Session
from anchorprobe.runtime.storage import read_csv

NEW_TOKENS = 16


class Finished:
    def __init__(self, results: Path, model: str | None) -> None:
        self.paths = StudyPaths(results)
        summary = read_csv(self.paths.table("summary"))
        self.models, self.datasets = list(summary.model.unique()), list(summary.dataset.unique())
        self.name = model or self.models[0]
        self.checkpoint = fetch(Checkpoint.load(self.paths.checkpoint(self.name)))
        self.session = Session(self.checkpoint, "float32", ComputeOptions(device="cpu"), decoding=True, gradients=True)

    @cached_property
    def model(self) -> PreTrainedModel:
        return AutoModelForCausalLM.from_pretrained(self.checkpoint.folder, dtype="float32")

    def detector(self, dataset: str, model: PreTrainedModel | None = None) -> Detector:
        return Detector.load(self.paths.detector(self.name, dataset).folder, model or self.model)

    def test(self, dataset: str) -> pd.DataFrame:
        return Run.load(self.paths.run(self.name, dataset).folder).test.reset_index(drop=True)
