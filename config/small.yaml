# The paper's figure at a size for a laptop: two small models on its four benchmarks, with its probe and cut.
# Add `--config data_dir=FOLDER` to read local copies instead of the hub. For the two figures alone, ask for the targets
# results/small/figures/smollm2.png and results/small/figures/smollm2-control.png.
results_dir: results/small
samples: 800

models:
  smollm2-360m: {id: HuggingFaceTB/SmolLM2-360M, revision: f8027fd0eaeea54caa13c31d31b9fdc459c38b49}
  smollm2-1.7b: {id: HuggingFaceTB/SmolLM2-1.7B, revision: effd688a12921b4cc83e3312b6feb579f70f9c71}

datasets:
  popqa: {}
  triviaqa: {}
  hotpotqa: {}
  nq: {}

# As in paper.yaml. The figures show the first site.
knockout: {softmax: after}
probe: {recipe: plain, sites: [mlp, attn, resid], tokens: [answer_last]}

# One scale for both. It crops the bands of early layers in which fewer than ten samples flip.
figures:
  smollm2: {ylim: [-100, 20]}
  smollm2-control: {condition: random, ylim: [-100, 20]}
