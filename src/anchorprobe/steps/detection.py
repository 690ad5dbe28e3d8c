"""The steps that compare the detector methods, in tables and figures over all runs."""

from typing import Self

from anchorprobe.config.figure import FigureSettings
from anchorprobe.config.paths import FigureFiles, Wildcards
from anchorprobe.detectors.method import Method
from anchorprobe.figures.layout import DETECTOR_LAYOUTS
from anchorprobe.runtime.progress import counted
from anchorprobe.runtime.storage import write_csv, write_text
from anchorprobe.steps.figures import figure_files
from anchorprobe.steps.gaps import without_gaps
from anchorprobe.steps.step import Files, Job, Step
from anchorprobe.study.costs import Cost, Load
from anchorprobe.study.study import Study
from anchorprobe.tables import detection
from anchorprobe.tables.latex import detection_latex
from anchorprobe.tables.rows import study_table
from anchorprobe.tables.within_question import within_question_table


class CompareDetectors(Step):
    name, version = "detection", 8

    methods: list[detection.ComparedMethod]
    training_sets: dict[str, list[str]]
    shown: FigureSettings
    fewest: int

    @classmethod
    def of(cls, study: Study, wildcards: Wildcards) -> Self:
        return cls(
            methods=compared_methods(study),
            training_sets=study.training_sets,
            shown=study.figure(),
            fewest=study.experiments.fewest,
        )

    @classmethod
    def cost(cls, load: Load) -> Cost:
        return load.drawing(2 + 0.001 * load.rows)

    def run(self, inputs: Files, outputs: Files, job: Job) -> None:
        from anchorprobe.figures.detectors import write_comparison, write_cost, write_transfer
        from anchorprobe.figures.evidence import write_evidence

        shown, titles = self.shown, {method.name: method.title for method in self.methods}
        figures = {png.stem: FigureFiles(png.with_suffix(".pdf"), png, png.with_suffix(".csv")) for png in outputs.png}
        probed = without_gaps(inputs.runs())
        runs = [detection.Scores(run, shown.site, shown.token, methods=self.methods) for run in probed]
        compared = detection.detection_table(counted(runs, "run"), self.fewest)
        write_csv(outputs.detection, compared)
        write_text(outputs.latex, detection_latex(compared, titles, shown))
        write_comparison(compared, titles, shown, figures["comparison"])

        means = detection.mean_over_runs(runs, compared)
        means["passes"] = means.method.map({method.name: method.passes for method in self.methods})
        write_csv(outputs.mean, means)
        write_cost(means, "passes", titles, shown, figures["cost"])

        files = {path.parent.name: path for path in inputs.transfer}
        transfers = detection.transfer_table(probed, files, self.training_sets, self.fewest)
        write_csv(outputs.transfer, transfers)
        write_transfer(transfers, titles, shown, figures["transfer"])
        write_csv(outputs.within_question, within_question_table(probed if inputs.within_question else []))
        coverage = study_table(detection.coverage, counted(runs, "run"), self.fewest)
        write_csv(outputs.coverage, coverage)
        write_evidence(coverage, DETECTOR_LAYOUTS["coverage"], shown, figures["coverage"])


class CompareWithinPathways(Step):
    """The table on which the methods' claims are judged, and its figure."""

    name, version = "detection_pathways", 2

    methods: list[detection.ComparedMethod]
    shown: FigureSettings
    fewest: int

    @classmethod
    def of(cls, study: Study, wildcards: Wildcards) -> Self:
        return cls(methods=compared_methods(study), shown=study.figure(), fewest=study.experiments.fewest)

    @classmethod
    def cost(cls, load: Load) -> Cost:
        return load.drawing(0.6)

    def run(self, inputs: Files, outputs: Files, job: Job) -> None:
        from anchorprobe.figures.evidence import write_evidence

        shown, probed = self.shown, counted(without_gaps(inputs.runs()), "run")
        runs = (detection.Scores(run, shown.site, shown.token, methods=self.methods) for run in probed)
        write_csv(outputs.table, table := study_table(detection.pathways, runs, self.fewest))
        write_evidence(table, DETECTOR_LAYOUTS["pathways"], shown, figure_files(outputs))


def compared_methods(study: Study) -> list[detection.ComparedMethod]:
    def compared(one: Method) -> detection.ComparedMethod:
        passes = one.passes + sum(shared.added_passes(study.detector_options) for shared in one.shared)
        is_plugin = bool(study.registry.source(one))
        return detection.ComparedMethod(one.name, one.title, is_plugin, bool(one.claim), one.twin, passes)

    return list(map(compared, study.chosen_methods))
