package modeltest

import "cmp"

// familyConfig gives a Gemma 4 all that any of its sizes has, and a gpt-oss its experts in MXFP4.
func (s Shape) familyConfig() map[string]any {
	if s.Family == "gpt_oss" {
		return map[string]any{
			"architectures": []string{"GptOssForCausalLM"}, "model_type": s.Family, "sliding_window": s.Window, "attention_bias": true,
			"num_local_experts": s.Experts, "num_experts_per_tok": 2, "intermediate_size": 64,
			"quantization_config": map[string]any{"quant_method": "mxfp4"},
		}
	}
	var kinds []string
	for layer := range s.Layers {
		kinds = append(kinds, []string{"sliding_attention", "full_attention"}[layer%2])
	}
	return map[string]any{
		"architectures": []string{"Gemma4ForCausalLM"}, "model_type": s.Family, "sliding_window": s.Window, "layer_types": kinds,
		"global_head_dim": 64, "attention_k_eq_v": true, "num_global_key_value_heads": 1, "final_logit_softcapping": 3,
		"num_kv_shared_layers": 2, "use_double_wide_mlp": true, "intermediate_size": 96,
		"hidden_size_per_layer_input": 32, "vocab_size_per_layer_input": cmp.Or(s.Vocab, 512),
		"enable_moe_block": true, "num_experts": s.Experts, "top_k_experts": 2, "moe_intermediate_size": 32,
	}
}
