"""A finished run, opened for a notebook. It needs no workflow, and the language model only for new cuts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
import torch
from torch import Tensor

from anchorprobe.activations.store import CLEAN, Activations
from anchorprobe.config.joins import require_unmixed_run, stamp_hash
from anchorprobe.config.paths import RunPaths, StudyPaths
from anchorprobe.config.validation import suggest
from anchorprobe.engine.edit import Edit
from anchorprobe.engine.trace import Trace
from anchorprobe.errors import AnchorprobeError
from anchorprobe.labels.gaps import gap_cause, usable
from anchorprobe.probes.probes import Probes
from anchorprobe.runtime.storage import StrPath, read_csv, read_json, read_table
from anchorprobe.spans.positions import probed_position
from anchorprobe.spans.reasoning import with_reasoning
from anchorprobe.tables.results import Results

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

    from anchorprobe.engine.core import Engine
    from anchorprobe.models.placement import Offload


@dataclass(frozen=True)
class Run:
    """One model's results on one dataset, at one `site` and `token`. Get one from `Run.load`."""

    folder: Path
    site: str
    token: str
    plugins: StrPath | Sequence[StrPath] = field(default=(), compare=False)

    @classmethod
    def load(
        cls,
        folder: StrPath,
        site: str | None = None,
        token: str | None = None,
        plugins: StrPath | Sequence[StrPath] = (),
    ) -> "Run":
        """Open a folder such as results/runs/MODEL/DATASET. The site and token default to the study's first.

        Only the `probes` of a plugin's non-linear family need `plugins`, which they then run.
        """
        paths = _located(Path(folder).expanduser().resolve())
        if not paths.samples.is_file():
            shared = " A set-up that changes no probe and no cut has the study's own." * bool(paths.setup)
            raise AnchorprobeError(
                f"There is no run in {paths.folder}. Give a folder like results/runs/MODEL/DATASET.{shared}"
            )
        require_unmixed_run(_study(paths), paths)
        if cause := gap_cause(read_table(paths.samples)):
            raise AnchorprobeError(f"The run in {paths.folder} cannot be probed. {cause}")
        found = sorted(tuple(path.parent.name.split(".")) for path in paths.folder.glob("*.*/knockout.parquet"))
        summary = _study(paths).table("summary")
        listed = (
            list(read_csv(summary)[["site", "token"]].itertuples(index=False, name=None)) if summary.exists() else []
        )
        wanted = [one for one in [*listed, *found] if one in found and (site or one[0], token or one[1]) == one]
        if not wanted:
            asked, names = f"{site or 'SITE'}.{token or 'TOKEN'}", [".".join(one) for one in found]
            advice = suggest(asked, names) if found else "Finish the study first."
            raise AnchorprobeError(f"The run in {paths.folder} has no knockout at {asked}. {advice}")
        run = replace(cls(paths.folder, *wanted[0]), plugins=plugins)
        run._require_current()
        return run

    @cached_property
    def samples(self) -> pd.DataFrame:
        """The rows of samples.parquet that are not excluded, numbered from 0."""
        return with_reasoning(usable(read_table(self._paths.samples)), self._paths.file)

    @cached_property
    def test(self) -> pd.DataFrame:
        return self.samples[self.samples.split == "test"]

    @cached_property
    def probes(self) -> Probes:
        return Probes.load(self._paths.probed(self.site, self.token, "probes.safetensors"), self.plugins)

    @cached_property
    def scores(self) -> pd.DataFrame:
        """The probes' AUROC by layer."""
        return read_csv(self._paths.probed(self.site, self.token, "probes.csv"))

    @property
    def layer(self) -> int:
        """The layer whose probe does best on the validation rows."""
        return self._results.layer

    @cached_property
    def knockouts(self) -> pd.DataFrame:
        """A row per test sample, layer and condition."""
        return self._results.knockout.reset_index()

    def activations(self, condition: str = CLEAN, layers: slice = slice(None)) -> Tensor:
        """[layers, rows, width] in float32: of `samples` if untouched (`clean`), and of `test` under a knockout."""
        index = self._paths.index("activations")
        if not index.exists():
            raise AnchorprobeError(
                f"The activations in {self.folder} have been deleted. Compute them with `run.engine()`, or run the "
                "study with `keep_activations: true` and `--forcerun activations`."
            )
        stored = Activations(index, self.site, self.token, list(self.samples.id))
        if condition not in stored.conditions:
            raise AnchorprobeError(f"This run has no condition {condition!r}. {suggest(condition, stored.conditions)}")
        return torch.cat(list(stored.blocks(condition, layers)), dim=1)

    def trace(
        self,
        id: str,
        cut: Sequence[int] = (),
        layers: Sequence[int] | None = None,
        heads: Sequence[int] | Mapping[int, Sequence[int]] | None = None,
        queries: Sequence[int] | None = None,
        edits: Sequence[Edit] = (),
    ) -> Trace:
        """The sample with that `id`, read at the probed token, and cut on the study's side of the softmax."""
        if id not in self._by_id.index:
            raise AnchorprobeError(f"This run has no usable sample {id!r}. Give a value from run.samples.id.")
        sample = self._by_id.loc[id]
        read = [probed_position(sample, self.token)]
        return Trace(sample.input_ids, read, cut, self._renormalise, layers, heads, queries, edits)

    @cached_property
    def tokenizer(self) -> "PreTrainedTokenizerBase":
        """The model's own. It needs the model's files, which `engine` downloads if they are gone."""
        from anchorprobe.answers.prompts import load_tokenizer
        from anchorprobe.models.checkpoints import Checkpoint

        return load_tokenizer(Checkpoint.load(_study(self._paths).checkpoint(self._paths.model)))

    def engine(self, device: str = "auto", offload: "Offload" = "auto") -> "Engine":
        """Load the run's model at its revision and in its precision, and download it if need be.

        Its weights are offloaded if they do not fit the free memory, unless `offload` is True or False.
        """
        from anchorprobe.engine.core import Engine
        from anchorprobe.engine.model.loading import choose_device
        from anchorprobe.models.checkpoints import Checkpoint, fetch
        from anchorprobe.models.here import room_here
        from anchorprobe.models.resident import checked_model

        checkpoint = fetch(Checkpoint.load(_study(self._paths).checkpoint(self._paths.model)))
        dtype, device = self.samples.attrs["dtype"], choose_device(device)
        room = room_here(checkpoint, dtype, device, offload)
        model = checked_model(checkpoint, dtype, device, room, decoding=False, gradients=True)
        return Engine.of_checked(model)

    def _require_current(self) -> None:
        """Raise unless the knockout was made from the samples and probes that are there now."""
        study, stamp = _study(self._paths), _knockout_stamp(self.folder)
        names = ("probes.safetensors", "probes.csv", "knockout.parquet")
        files = [self._paths.samples, *(self._paths.probed(self.site, self.token, name) for name in names)]
        hashes = stamp["inputs"] | stamp["outputs"] if stamp else {}
        stamped = not stamp or all(
            hashes.get(path.relative_to(study.root).as_posix()) == stamp_hash(path) for path in files
        )
        tested = self.knockouts.drop_duplicates("id")
        if not stamped or dict(tested[["id", "correct"]].values) != dict(self.test[["id", "correct"]].values):
            raise AnchorprobeError(
                f"The probes at {self.site}.{self.token} in {self.folder} were not made from the samples that are "
                "there now, so they may have been trained on its test rows; or a file is damaged. Run the study to its "
                "end, with that site and token under `probe`."
            )

    @cached_property
    def _paths(self) -> RunPaths:
        return _located(self.folder)

    @cached_property
    def _results(self) -> Results:
        return Results(self._paths, self.site, self.token)

    @cached_property
    def _by_id(self) -> pd.DataFrame:
        return self.samples.set_index("id")

    @cached_property
    def _renormalise(self) -> bool:
        run = self._paths.index("activations").parent.parent
        stamp = _study(self._paths).stamp(f"activations/{self._paths.model}/{run.name}")
        if not stamp.exists():
            raise AnchorprobeError(
                f"Without {stamp}, it is not known on which side of the softmax this run was cut. Build the `Trace` "
                "yourself, with `renormalise`."
            )
        return read_json(stamp)["settings"]["renormalise"]


def _study(run: RunPaths) -> StudyPaths:
    return StudyPaths(run.folder.parent.parent.parent)


def _knockout_stamp(folder: Path) -> dict[str, Any] | None:
    """None for a run that was copied without it, or whose stamps are of an earlier format, with other hashes."""
    path = _study(RunPaths(folder)).stamp(f"knockout/{folder.parent.name}/{folder.name}")
    return stamp if path.is_file() and (stamp := read_json(path))["format"] >= 3 else None


def _located(folder: Path) -> RunPaths:
    """The run's files. Those that a set-up shares with another lie where its knockout read them."""
    own = RunPaths(folder)
    if not (own.setup and (stamp := _knockout_stamp(folder))):
        return own
    names = [Path(name) for name in stamp["inputs"] | stamp["outputs"]]
    return RunPaths(folder, inputs={folder.joinpath(*name.parts[3:]): _study(own).root / name for name in names})
