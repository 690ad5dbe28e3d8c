from anchorprobe.steps.knockout import FitProbes

for ending, setups, folders in by_probes():

    rule:
        """Fit a probe for every layer, site and token."""
        name:
            "probes" + ending
        input:
            samples="<run>/samples.parquet",
            features="<run>/features/index.json",
        output:
            probes=expand(
                "<runs>/{model}/{dataset}{setup}/{probed}/probes.safetensors", probed=folders, allow_missing=True
            ),
            scores=expand("<runs>/{model}/{dataset}{setup}/{probed}/probes.csv", probed=folders, allow_missing=True),
        log:
            "<logs>/probes/{model}/{dataset}{setup}.log",
        benchmark:
            "<benchmarks>/probes/{model}/{dataset}{setup}.tsv"
        wildcard_constraints:
            setup=setups,
        priority: figure_first
        group:
            fitting_group(PASSES)
        conda:
            "../../envs/model.yaml"
        threads: shared_threads
        resources:
            **fitting(),
        params:
            step=step(FitProbes),
        script:
            "../scripts/step.py"
