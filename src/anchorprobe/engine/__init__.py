"""Runs a decoder model: reads its activations, cuts or rescales its attention, and generates.

It needs torch and transformers, and nothing of the workflow. Start with `core.Engine`, and `flows.Replay` for
gradients. Both put their sequences (`trace`) into one token tree (`tree`, `batching`, and `layer_sharing` for cuts in
some layers), and run that through the model (`runner`) with an attention function of their own (`attention`, `runs`).
`plain` runs the models that the tree cannot follow. `literal` does the same work the slow and obvious way, to check
them.

In tensor shapes, `width` is the model's hidden size, except in `attention` and `tree`, where it is the number of keys
in a tile. A `site` is `attn`, `mlp` or `resid`: the output of a layer's attention block, of its MLP, or of the layer.
Or it is `heads`: the input of the attention's output projection, whose `width` is heads × head size.
"""
