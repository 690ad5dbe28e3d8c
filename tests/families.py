"""Tiny random models of the families in the manual's table, with what makes each one special switched on."""

import torch
from tiny import MIXED, WINDOW, tiny_config, tiny_model
from transformers import AutoConfig

from anchorprobe.engine.model.loading import language_model_class

EXPERTS = {"num_experts_per_tok": 2, "moe_intermediate_size": 16}
LATENT = {
    **{"kv_lora_rank": 8, "q_lora_rank": 8, "qk_rope_head_dim": 4, "qk_nope_head_dim": 4, "v_head_dim": 8},
    **{"num_key_value_heads": 4, "n_routed_experts": 4, "n_group": 1, "topk_group": 1, "first_k_dense_replace": 1},
    **EXPERTS,
}
LINEAR = {
    "layer_types": ["linear_attention", "full_attention", "linear_attention"],
    **{"linear_key_head_dim": 8, "linear_value_head_dim": 8, "linear_num_key_heads": 2, "linear_num_value_heads": 4},
    "head_dim": 16,
}
SHARED = {"num_experts": 4, "shared_expert_intermediate_size": 16, **EXPERTS}
MAMBA = {"mamba_n_heads": 4, "mamba_d_state": 8, "mamba_chunk_size": 8}
LONG_ROPE = {
    **{"rope_type": "longrope", "rope_theta": 1e4, "original_max_position_embeddings": 20},
    **{"short_factor": [1.0] * 4, "long_factor": [4.0] * 4},
}
GEMMA4 = {
    **{"layer_types": ["sliding_attention", "sliding_attention", "full_attention"], **WINDOW},
    **{"head_dim": 16, "global_head_dim": 16, "vocab_size_per_layer_input": 80, "hidden_size_per_layer_input": 8},
}

# The name in the manual, transformers' model type, and the settings beyond those of `tiny_config`.
FAMILIES = {
    "Llama 2 and 3, SmolLM2": ("llama", {}),
    "Llama 4": (
        "llama4_text",
        {"head_dim": 8, "intermediate_size_mlp": 48, "num_local_experts": 4, "no_rope_layers": [1, 0, 1]}
        | {"floor_scale": 4, "attn_scale": 0.5, "attention_chunk_size": 8},
    ),
    "Mistral": ("mistral", {}),
    "Mixtral": ("mixtral", {}),
    "Ministral 3": ("ministral3", {"head_dim": 8}),
    "Qwen2 and 2.5": ("qwen2", {}),
    "Qwen2 with experts": ("qwen2_moe", SHARED),
    "Qwen3": ("qwen3", {}),
    "Qwen3 with experts": ("qwen3_moe", {}),
    "Qwen3-Next": ("qwen3_next", LINEAR | SHARED),
    "Qwen3.5": ("qwen3_5_text", LINEAR),
    "Gemma": ("gemma", {"head_dim": 16}),
    "Gemma 2": ("gemma2", {}),
    "Gemma 3": ("gemma3_text", {}),
    "Gemma 4": ("gemma4_text", GEMMA4),
    "Gemma 4 with experts": (
        "gemma4_text",
        GEMMA4 | {"enable_moe_block": True, "num_experts": 4, "top_k_experts": 2, "moe_intermediate_size": 16},
    ),
    "Phi-2": ("phi", {}),
    "Phi-3 and 4": ("phi3", {}),
    "Phi-4-mini, with LongRoPE": ("phi3", {"rope_parameters": LONG_ROPE, "original_max_position_embeddings": 20}),
    "OLMo": ("olmo", {}),
    "OLMo 2": ("olmo2", {}),
    "OLMo 3": ("olmo3", MIXED),
    "OLMoE": ("olmoe", {"num_experts": 4, "num_experts_per_tok": 2}),
    "GPT-2": ("gpt2", {}),
    "GPT-NeoX, Pythia": ("gpt_neox", {}),
    "GPT-J": ("gptj", {"rotary_dim": 4}),
    "gpt-oss": ("gpt_oss", {"head_dim": 8, "num_local_experts": 4, "num_experts_per_tok": 2, **MIXED}),
    "DeepSeek V3": ("deepseek_v3", LATENT),
    "DeepSeek V3.2": ("deepseek_v32", LATENT | {"index_topk": 4, "index_head_dim": 8, "index_n_heads": 16}),
    "SmolLM3": ("smollm3", {"no_rope_layers": [1, 0, 1]}),
    "Command R": ("cohere", {}),
    "GLM-4": ("glm4", {"head_dim": 8}),
    "StarCoder2": ("starcoder2", {}),
    "Granite 3": ("granite", {"residual_multiplier": 0.5}),
    "Granite 4": (
        "granitemoehybrid",
        {"layer_types": ["mamba", "attention", "mamba"], "num_local_experts": 4, "shared_intermediate_size": 16}
        | MAMBA,
    ),
    "LFM2": ("lfm2", {"layer_types": ["conv", "full_attention", "conv"]}),
    "Nemotron-H": (
        "nemotron_h",
        {"layers_block_type": ["mamba", "attention", "mlp"], "head_dim": 8, "n_groups": 1, "chunk_size": 8}
        | {"mamba_num_heads": 4, "mamba_head_dim": 8, "ssm_state_size": 8},
    ),
    "Falcon-H1": ("falcon_h1", {"mamba_d_ssm": 32, **MAMBA}),
}

# Models that also see images: the model type, the language model's, its settings, and those of the image encoder.
PICTURES = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
SECTIONS = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [4, 2, 2]}
WRAPPERS = {
    "Mistral 3, with images": ("mistral3", "mistral", {}, {"model_type": "pixtral", **PICTURES}),
    "Gemma 3, with images": ("gemma3", "gemma3_text", {}, {"image_size": 32, "patch_size": 2, **PICTURES}),
    "Qwen3-VL": (
        "qwen3_vl",
        "qwen3_vl_text",
        {"head_dim": 16, "rope_parameters": SECTIONS},
        {"hidden_size": 16, "intermediate_size": 16, "depth": 1, "num_heads": 2, "out_hidden_size": 32}
        | {"deepstack_visual_indexes": [0]},
    ),
}
NAMES = [*FAMILIES, *WRAPPERS]


def family_model(name, **overrides):
    if name in FAMILIES:
        return tiny_model(FAMILIES[name][0], **FAMILIES[name][1] | overrides)
    kind, inner, settings, pictures = WRAPPERS[name]
    text = tiny_config(inner, **settings | overrides).to_dict()
    config = AutoConfig.for_model(kind, text_config=text, vision_config=pictures, initializer_range=0.25)
    torch.manual_seed(0)
    return language_model_class(config).from_config(config).eval()
