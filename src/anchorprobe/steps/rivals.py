"""The further passes that rival detector methods need."""

from typing import Self

from anchorprobe.config.options import DetectorOptions
from anchorprobe.config.paths import ENTAILMENT
from anchorprobe.labels.gaps import usable
from anchorprobe.models.checkpoints import Checkpoint
from anchorprobe.runtime.storage import read_table, write_table
from anchorprobe.steps.gaps import RunStep
from anchorprobe.steps.knockout import ModelPass
from anchorprobe.steps.samples import Label
from anchorprobe.steps.sources import loadable
from anchorprobe.steps.step import Job, Outputs, Place, Task
from anchorprobe.study.study import Study


class AttentionPass(ModelPass):
    name = "attention_pass"

    def run(self, job: Job) -> None:
        from anchorprobe.detectors.attention_pass import store_attention

        store_attention(usable(read_table(job.at.run.samples)), job.session(), job.shards)


class Sampled(RunStep):
    name = "sampled"

    count: int
    max_new_tokens: int
    seed: int

    @classmethod
    def of(cls, study: Study, at: Place) -> Self:
        count = (study.detectors or DetectorOptions()).sampled_answers
        return cls(count=count, max_new_tokens=study.prompt_for(at.model).answer_budget, seed=study.seed)

    def needs(self, at: Place) -> list[Task]:
        return [Label.task(at), *loadable(at), *loadable(at, ENTAILMENT)]

    @classmethod
    def outputs(cls, at: Place) -> Outputs:
        return {"sampled": at.run.sampled}

    def run(self, job: Job) -> None:
        from anchorprobe.detectors.sampling_pass import sampled_table

        at, session = job.at, job.session(decoding=True)
        test, judge = (
            usable(read_table(at.run.samples)).query("split == 'test'"),
            Checkpoint.load(at.paths.checkpoint(ENTAILMENT)),
        )
        write_table(
            at.run.sampled, sampled_table(test, session, judge, self.count, self.max_new_tokens, self.seed, job.shards)
        )
