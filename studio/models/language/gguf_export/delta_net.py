"""What Qwen3.5, the language part of MiniCPM-V, has beyond Qwen3: most of its blocks keep a state and do not attend."""

from typing import Any

from torch import Tensor

ARCHITECTURE = "qwen35"
IN_A_BLOCK = {
    "post_attention_layernorm": "post_attention_norm",
    "linear_attn.in_proj_qkv": "attn_qkv",
    "linear_attn.in_proj_z": "attn_gate",
    "linear_attn.in_proj_a": "ssm_alpha",
    "linear_attn.in_proj_b": "ssm_beta",
    "linear_attn.conv1d": "ssm_conv1d",
    "linear_attn.norm": "ssm_norm",
    "linear_attn.out_proj": "ssm_out",
}
BARE_WEIGHTS = {"linear_attn.A_log": "ssm_a", "linear_attn.dt_bias": "ssm_dt.bias"}


def sizes(config: Any, rotary: Any) -> dict[str, Any]:
    return {
        "ssm.conv_kernel": config.linear_conv_kernel_dim,
        "ssm.state_size": config.linear_key_head_dim,
        "ssm.group_count": config.linear_num_key_heads,
        "ssm.time_step_rank": config.linear_num_value_heads,
        "ssm.inner_size": config.linear_num_value_heads * config.linear_value_head_dim,
        "full_attention_interval": config.layer_types.index("full_attention") + 1,
        "rope.dimension_sections": [*rotary.mrope_section, 0],
    }


def recast(name: str, weight: Tensor) -> Tensor | None:
    """The few small tensors that llama.cpp wants worked out, in fp32. None for any other."""
    if name.endswith("ssm_a"):
        return -weight.float().exp()
    if name.endswith("ssm_conv1d.weight"):
        return weight.float().squeeze(1)
    if name.endswith("norm.weight") and "ssm_norm" not in name:  # stored as their difference from one
        return weight.float() + 1
    return None
