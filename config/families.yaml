# One study under each built-in probe family. Its own is tuned, and the answers and knockouts serve all four.
results_dir: results/families
samples: 600

models:
  smollm2-135m-instruct: {id: HuggingFaceTB/SmolLM2-135M-Instruct, revision: 12fd25f77366fa6b3b4b768ec3050bf629380bac}

datasets:
  cities: {}

setups:
  plain: {probe: {recipe: plain}}
  class_means: {probe: {recipe: class_means}}
  mlp: {probe: {recipe: mlp}}

experiments: [saliency, patching, answer_only, self_awareness, bimodality, verdicts, stability, shuffled]
detectors: {seeds: 1, pr: false, p_true: false, attention: false}

figures:
  main: {}
  families: {setups: [main, plain, class_means, mlp]}
