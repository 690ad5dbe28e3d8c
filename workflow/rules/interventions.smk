from anchorprobe.steps.knockout import ApplyProbes

for ending, setups, folders in by_probes():

    rule:
        """Apply the probes before and after each knockout."""
        name:
            "knockout" + ending
        input:
            samples="<run>/samples.parquet",
            features="<run>/features/index.json",
            activations="<run>/activations/index.json",
            probes=each_probe("<run>/{probed}/probes.safetensors"),
            scores=each_probe("<run>/{probed}/probes.csv"),
        output:
            knockout=expand(
                "<runs>/{model}/{dataset}{setup}/{probed}/knockout.parquet", probed=folders, allow_missing=True
            ),
        log:
            "<logs>/knockout/{model}/{dataset}{setup}.log",
        benchmark:
            "<benchmarks>/knockout/{model}/{dataset}{setup}.tsv"
        wildcard_constraints:
            setup=setups,
        priority: figure_first
        conda:
            "../../envs/model.yaml"
        resources:
            **without_model(gb=3, minutes=30),
        params:
            step=step(ApplyProbes),
        script:
            "../scripts/step.py"
