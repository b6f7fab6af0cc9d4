"""The shapes of the chat presets' bases, as their configurations state them, and their published sizes."""

from typing import Any

_GRANITE = {
    "model_type": "granite",
    "architectures": ["GraniteForCausalLM"],
    "num_hidden_layers": 40,
    "num_key_value_heads": 8,
    "vocab_size": 100352,
    "max_position_embeddings": 131072,
    "tie_word_embeddings": False,
}
CONFIGS: dict[str, dict[str, Any]] = {
    "ibm-granite/granite-4.2-3b": _GRANITE
    | {"hidden_size": 2560, "num_attention_heads": 40, "intermediate_size": 8192},
    "ibm-granite/granite-4.2-8b": _GRANITE
    | {"hidden_size": 4096, "num_attention_heads": 32, "intermediate_size": 12800},
    "HuggingFaceTB/SmolVLM-256M-Instruct": {
        "model_type": "idefics3",
        "scale_factor": 4,
        "pad_token_id": 2,
        "tie_word_embeddings": False,
        "text_config": {
            "model_type": "llama",
            "hidden_size": 576,
            "intermediate_size": 1536,
            "num_hidden_layers": 30,
            "num_attention_heads": 9,
            "num_key_value_heads": 3,
            "vocab_size": 49280,
        },
        "vision_config": {
            "hidden_size": 768,
            "intermediate_size": 3072,
            "num_hidden_layers": 12,
            "num_attention_heads": 12,
            "image_size": 512,
            "patch_size": 16,
        },
    },
    "openbmb/MiniCPM4.1-8B": {
        "model_type": "minicpm",
        "architectures": ["MiniCPMForCausalLM"],
        "hidden_size": 4096,
        "intermediate_size": 16384,
        "num_hidden_layers": 32,
        "num_attention_heads": 32,
        "num_key_value_heads": 2,
        "vocab_size": 73448,
        "max_position_embeddings": 65536,
        "tie_word_embeddings": False,
        "scale_emb": 12,
        "scale_depth": 1.4,
        "dim_model_base": 256,
    },
    "openbmb/MiniCPM-V-4.6": {
        "model_type": "minicpmv4_6",
        "architectures": ["MiniCPMV4_6ForConditionalGeneration"],
        "image_size": 1120,
        "image_token_id": 248056,
        "tie_word_embeddings": True,
        "text_config": {
            "model_type": "qwen3_5_text",
            "hidden_size": 1024,
            "intermediate_size": 3584,
            "num_hidden_layers": 24,
            "layer_types": ["linear_attention", "linear_attention", "linear_attention", "full_attention"] * 6,
            "num_attention_heads": 8,
            "num_key_value_heads": 2,
            "head_dim": 256,
            "linear_key_head_dim": 128,
            "linear_value_head_dim": 128,
            "linear_num_key_heads": 16,
            "linear_num_value_heads": 16,
            "vocab_size": 248094,
            "max_position_embeddings": 262144,
            "tie_word_embeddings": True,
        },
        "vision_config": {
            "hidden_size": 1152,
            "intermediate_size": 4304,
            "num_hidden_layers": 27,
            "num_attention_heads": 16,
            "image_size": 980,
            "patch_size": 14,
        },
    },
}
PARAMETERS = {
    "HuggingFaceTB/SmolVLM-256M-Instruct": 256_484_928,
    "ibm-granite/granite-4.2-3b": 3_659_737_600,
    "ibm-granite/granite-4.2-8b": 8_791_592_960,
}
