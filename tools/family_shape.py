"""Describes a GGUF file of Gemma 4 with experts, or of gpt-oss, from the config.json of its text model."""

from gguf_writing import Keys, decoder_keys, llama_sizes
from hybrid_shape import Shapes


def common_sizes(config: Keys) -> Keys:
    names = "num_hidden_layers hidden_size intermediate_size num_attention_heads num_key_value_heads head_dim"
    return llama_sizes(*(config[name] for name in names.split())) | {
        "context_length": config["max_position_embeddings"],
        "attention.sliding_window": config["sliding_window"],
    }


def attention_shapes(config: Keys, kv_heads: int, head: int) -> Shapes:
    hidden, queries = config["hidden_size"], config["num_attention_heads"] * head
    return {
        "attn_q.weight": (queries, hidden),
        "attn_k.weight": (kv_heads * head, hidden),
        "attn_v.weight": (kv_heads * head, hidden),
        "attn_output.weight": (hidden, queries),
    }


def outer_shapes(config: Keys) -> Shapes:
    table = (config["vocab_size"], config["hidden_size"])
    shapes: Shapes = {"token_embd.weight": table, "output_norm.weight": table[1:]}
    return shapes if config["tie_word_embeddings"] else shapes | {"output.weight": table}


def gemma4(config: Keys) -> tuple[Keys, Shapes]:
    hidden, mlp = config["hidden_size"], config["intermediate_size"]
    experts, inner = config["num_experts"], config["moe_intermediate_size"]
    sliding = (config["num_key_value_heads"], config["head_dim"])
    full = (config["num_global_key_value_heads"], config["global_head_dim"])
    heads = [sliding if (n + 1) % 6 else full for n in range(config["num_hidden_layers"])]
    sizes = common_sizes(config) | {
        "attention.head_count_kv": [count for count, _ in heads],
        "attention.sliding_window_pattern": [each == sliding for each in heads],
        "attention.shared_kv_layers": 0,
        "embedding_length_per_layer_input": 0,
        "rope.freq_base": 1e6,
        "rope.freq_base_swa": 1e4,
        "final_logit_softcapping": config["final_logit_softcapping"],
        "expert_count": experts,
        "expert_used_count": config["top_k_experts"],
        "expert_feed_forward_length": inner,
    }
    for key in ("attention.key_length", "attention.value_length", "rope.dimension_count"):
        sizes |= {key: full[1], f"{key}_swa": sliding[1]}
    norms = "attn_norm post_attention_norm ffn_norm post_ffw_norm pre_ffw_norm_2 post_ffw_norm_1 post_ffw_norm_2"
    feed_forward: Shapes = {f"{name}.weight": (hidden,) for name in norms.split()} | {
        "ffn_gate.weight": (mlp, hidden),
        "ffn_up.weight": (mlp, hidden),
        "ffn_down.weight": (hidden, mlp),
        "ffn_gate_inp.weight": (experts, hidden),
        "ffn_gate_inp.scale": (hidden,),
        "ffn_gate_up_exps.weight": (experts, 2 * inner, hidden),
        "ffn_down_exps.weight": (experts, hidden, inner),
        "ffn_down_exps.scale": (experts,),
        "layer_output_scale.weight": (1,),
    }
    shapes = outer_shapes(config) | {"rope_freqs.weight": (full[1] // 2,)}
    for n, (count, head) in enumerate(heads):
        layer = attention_shapes(config, count, head) | feed_forward
        layer |= {"attn_q_norm.weight": (head,), "attn_k_norm.weight": (head,)}
        if (count, head) == full:
            del layer["attn_v.weight"]
        shapes |= {f"blk.{n}.{name}": shape for name, shape in layer.items()}
    return decoder_keys("gemma4", sizes), shapes


def gpt_oss(config: Keys) -> tuple[Keys, Shapes]:
    hidden, inner, experts = config["hidden_size"], config["intermediate_size"], config["num_local_experts"]
    sizes = common_sizes(config) | {
        "rope.freq_base": 150000.0,
        "rope.scaling.type": "yarn",
        "rope.scaling.factor": 32.0,
        "rope.scaling.original_context_length": 4096,
        "expert_count": experts,
        "expert_used_count": config["num_experts_per_tok"],
        "expert_feed_forward_length": inner,
    }
    layer = attention_shapes(config, config["num_key_value_heads"], config["head_dim"]) | {
        "ffn_gate_inp.weight": (experts, hidden),
        "ffn_gate_exps.weight": (experts, inner, hidden),
        "ffn_up_exps.weight": (experts, inner, hidden),
        "ffn_down_exps.weight": (experts, hidden, inner),
    }
    layer |= {name.replace("weight", "bias"): shape[:-1] for name, shape in layer.items()}
    layer |= {"attn_norm.weight": (hidden,), "post_attention_norm.weight": (hidden,)}
    layer["attn_sinks.weight"] = (config["num_attention_heads"],)
    shapes = outer_shapes(config)
    for n in range(config["num_hidden_layers"]):
        shapes |= {f"blk.{n}.{name}": shape for name, shape in layer.items()}
    return decoder_keys("gpt-oss", sizes), shapes
