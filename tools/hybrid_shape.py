"""Describes a GGUF file of Qwen3.5, from the config.json of its text model."""

from gguf_writing import Keys, decoder_keys, llama_sizes

Shapes = dict[str, tuple[int, ...]]


def hybrid_keys(config: Keys) -> Keys:
    names = "num_hidden_layers hidden_size intermediate_size num_attention_heads num_key_value_heads head_dim"
    sizes = llama_sizes(*(config.get(name, 0) for name in names.split()))
    rope = config["rope_parameters"]
    sizes |= {
        "context_length": config["max_position_embeddings"],
        "rope.freq_base": float(rope["rope_theta"]),
        "rope.dimension_count": int(config["head_dim"] * rope["partial_rotary_factor"]),
        "rope.dimension_sections": [11, 11, 10, 0],
        "full_attention_interval": config["full_attention_interval"],
        "ssm.conv_kernel": config["linear_conv_kernel_dim"],
        "ssm.state_size": config["linear_key_head_dim"],
        "ssm.group_count": config["linear_num_key_heads"],
        "ssm.time_step_rank": config["linear_num_value_heads"],
        "ssm.inner_size": config["linear_num_value_heads"] * config["linear_value_head_dim"],
    }
    if "num_experts" not in config:
        return decoder_keys("qwen35", sizes)
    del sizes["feed_forward_length"]
    sizes |= {
        "expert_count": config["num_experts"],
        "expert_used_count": config["num_experts_per_tok"],
        "expert_feed_forward_length": config["moe_intermediate_size"],
        "expert_shared_feed_forward_length": config["shared_expert_intermediate_size"],
    }
    return decoder_keys("qwen35moe", sizes)


def attention_shapes(config: Keys) -> Shapes:
    hidden, head = config["hidden_size"], config["head_dim"]
    queries, keys = config["num_attention_heads"] * head, config["num_key_value_heads"] * head
    return {
        "attn_q.weight": (2 * queries, hidden),
        "attn_k.weight": (keys, hidden),
        "attn_v.weight": (keys, hidden),
        "attn_output.weight": (hidden, queries),
        "attn_q_norm.weight": (head,),
        "attn_k_norm.weight": (head,),
    }


def recurrence_shapes(config: Keys) -> Shapes:
    hidden, heads, head = config["hidden_size"], config["linear_num_value_heads"], config["linear_value_head_dim"]
    channels = 2 * config["linear_num_key_heads"] * config["linear_key_head_dim"] + heads * head
    return {
        "attn_qkv.weight": (channels, hidden),
        "attn_gate.weight": (heads * head, hidden),
        "ssm_alpha.weight": (heads, hidden),
        "ssm_beta.weight": (heads, hidden),
        "ssm_conv1d.weight": (channels, config["linear_conv_kernel_dim"]),
        "ssm_a": (heads,),
        "ssm_dt.bias": (heads,),
        "ssm_norm.weight": (head,),
        "ssm_out.weight": (hidden, heads * head),
    }


def feed_forward_shapes(config: Keys) -> Shapes:
    hidden = config["hidden_size"]

    def mlp(suffix: str, inner: int, *copies: int) -> Shapes:
        shapes = {"gate": (inner, hidden), "up": (inner, hidden), "down": (hidden, inner)}
        return {f"ffn_{name}{suffix}.weight": (*copies, *shape) for name, shape in shapes.items()}

    if "num_experts" not in config:
        return mlp("", config["intermediate_size"])
    routers: Shapes = {"ffn_gate_inp.weight": (config["num_experts"], hidden), "ffn_gate_inp_shexp.weight": (hidden,)}
    experts = mlp("_exps", config["moe_intermediate_size"], config["num_experts"])
    return routers | experts | mlp("_shexp", config["shared_expert_intermediate_size"])


def hybrid_shapes(config: Keys) -> Shapes:
    hidden, vocab = config["hidden_size"], config["vocab_size"]
    shapes: Shapes = {"token_embd.weight": (vocab, hidden), "output_norm.weight": (hidden,)}
    if not config["tie_word_embeddings"]:
        shapes["output.weight"] = (vocab, hidden)
    norms: Shapes = {"attn_norm.weight": (hidden,), "post_attention_norm.weight": (hidden,)}
    for n in range(config["num_hidden_layers"]):
        mixer = recurrence_shapes if (n + 1) % config["full_attention_interval"] else attention_shapes
        layer = norms | mixer(config) | feed_forward_shapes(config)
        shapes |= {f"blk.{n}.{name}": shape for name, shape in layer.items()}
    return shapes
