"""The step that compares the detector methods, in tables and figures over all runs."""

from typing import Self

from anchorprobe.config.options import DetectorOptions, Shown
from anchorprobe.detectors.method import Method
from anchorprobe.figures.layout import DETECTOR_LAYOUTS
from anchorprobe.runtime.storage import replacing, write_csv
from anchorprobe.steps.detectors import Detector, PluginMethod, Transfer, WithinQuestion, methods_for
from anchorprobe.steps.gaps import without_gaps
from anchorprobe.steps.knockout import finished_runs
from anchorprobe.steps.step import Job, Outputs, Place, Step, Task
from anchorprobe.study.registry import DETECTION
from anchorprobe.study.study import Study
from anchorprobe.tables import detection
from anchorprobe.tables.latex import detection_latex
from anchorprobe.tables.rows import study_table
from anchorprobe.tables.within_question import within_question_table


class Detection(Step):
    name, version, wildcards = "detection", 4, ()

    methods: list[detection.Listed]
    pooled: list[tuple[str, str]]  # each pool with each plugin's method, which must be saved there too
    training_sets: dict[str, list[str]]
    shown: Shown
    fewest: int
    sampled: bool = False

    @classmethod
    def of(cls, study: Study, at: Place) -> Self:
        source = study.registry.source
        methods = [
            detection.Listed(one.name, one.title, bool(source(one)), bool(one.claim), one.twin, _passes(study, one))
            for one in study.chosen_methods
        ]
        pooled = [(pool, method.name) for pool in study.pools for method in methods_for(study, pool) if source(method)]
        return cls(
            methods=methods,
            pooled=pooled,
            training_sets=study.training_sets,
            shown=study.figure(),
            fewest=study.experiments.fewest,
            sampled=any("sampled" in method.needs for method in study.chosen_methods),
        )

    def needs(self, at: Place) -> list[Task]:
        runs, models = self.shown.runs, self.shown.models
        added = [(dataset, method.name) for dataset in self.shown.datasets for method in self.methods if method.plugin]
        return [
            *finished_runs(at, runs),
            *Detector.tasks(at, runs),
            *WithinQuestion.tasks(at, runs if self.sampled else []),
            *(Transfer.task(at, model=model) for model in models),
            *(
                PluginMethod.task(at, model=model, dataset=dataset, method=name)
                for model in models
                for dataset, name in added + self.pooled
            ),
        ]

    @classmethod
    def outputs(cls, at: Place) -> Outputs:
        tables = {"detection": "detection", "mean": "detection_mean", "pathways": DETECTION}
        tables |= {"coverage": "coverage", "transfer": "transfer", "within_question": "within_question"}
        figures = [at.paths.figure(f"detectors/{name}") for name in DETECTOR_LAYOUTS]
        return {
            **{key: at.paths.table(name) for key, name in tables.items()},
            "latex": at.paths.table("detection", "tex"),
            "images": [figure.png for figure in figures],
            "others": [path for figure in figures for path in (figure.pdf, figure.csv)],
        }

    def run(self, job: Job) -> None:
        from anchorprobe.figures.detectors import write_comparison, write_cost, write_transfer
        from anchorprobe.figures.evidence import write_evidence

        paths, shown, titles = job.at.paths, self.shown, {method.name: method.title for method in self.methods}
        probed = without_gaps(job.at, shown.runs)
        runs = [detection.Scores(paths.run(*run), shown.site, shown.token, methods=self.methods) for run in probed]
        compared = detection.detection_table(runs, self.fewest)
        transfers = detection.transfer_table(paths, probed, self.training_sets, self.fewest)
        write_csv(paths.table("detection"), compared)
        means = detection.mean_over_runs(runs, compared)
        means["passes"] = means.method.map({method.name: method.passes for method in self.methods})
        write_csv(paths.table("detection_mean"), means)
        write_csv(paths.table("within_question"), within_question_table(paths, probed if self.sampled else []))
        write_cost(means, "passes", titles, shown, paths.figure("detectors/cost"))
        write_csv(paths.table("transfer"), transfers)
        with replacing(paths.table("detection", "tex")) as scratch:
            scratch.write_text(detection_latex(compared, titles, shown), encoding="utf-8")
        write_comparison(compared, titles, shown, paths.figure("detectors/comparison"))
        write_transfer(transfers, titles, shown, paths.figure("detectors/transfer"))
        for name, figure, estimates in [
            ("coverage", "coverage", detection.coverage),
            (DETECTION, "pathways", detection.pathways),
        ]:
            table = study_table(estimates, runs, self.fewest)
            write_csv(paths.table(name), table)
            write_evidence(table, DETECTOR_LAYOUTS[figure], shown, paths.figure(f"detectors/{figure}"))


def _passes(study: Study, method: Method) -> float:
    return method.passes + (study.detectors or DetectorOptions()).sampled_answers * ("sampled" in method.needs)
