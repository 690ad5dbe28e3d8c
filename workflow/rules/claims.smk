from anchorprobe.steps.report import JudgeClaims

# A rule with a wildcard cannot be a target.
for name, setup in [("claims", ""), ("setup_claims", "{setup}")]:

    rule:
        """Judge each claim of the paper on each model, and set the main figures in LaTeX."""
        name:
            name
        input:
            results=of_runs(own_runs, "samples.parquet", "{probed}/probes.csv", "{probed}/knockout.parquet"),
            tables=judged_tables,
        output:
            claims=report(f"<tables>{setup}/claims.csv", category="Claims"),
            by_dataset=f"<tables>{setup}/claims_by_dataset.csv",
            claims_latex=f"<tables>{setup}/claims.tex",
            summary_latex=f"<tables>{setup}/summary.tex",
        log:
            f"<logs>/claims{setup}.log",
        benchmark:
            f"<benchmarks>/claims{setup}.tsv"
        wildcard_constraints:
            setup=one_of(filter(None, STUDY.all_setups)),
        conda:
            "../../envs/data.yaml"
        resources:
            **without_model(gb=3, minutes=30),
        params:
            step=step(JudgeClaims),
        script:
            "../scripts/step.py"
