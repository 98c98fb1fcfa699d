package checkpoint

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
)

// foreignKeys change what transformers or vLLM computes for some family. Each is listed with the values, besides null, that
// change nothing. A key that is neither here nor in a family's settings is one that both of them pass over for that family.
var foreignKeys = map[string][]any{
	"alibi": {false}, "attention_chunk_size": nil, "attention_multiplier": nil, "attn_logit_softcapping": {0.0}, "clip_qkv": nil,
	"embedding_multiplier": {1.0}, "final_logit_softcapping": {0.0}, "is_causal": {true}, "llama_4_scaling": nil,
	"logit_scale": {1.0}, "logits_scaling": {1.0}, "no_rope_layers": nil, "per_layer_config": nil, "residual_multiplier": {1.0},
	"scale_depth": nil, "scale_emb": {1.0}, "use_bidirectional_attention": {false, "vision"},
}

// unusedGenerationKeys lists keys of generation_config.json in the same way.
var unusedGenerationKeys = map[string][]any{
	"bad_words_ids": nil, "begin_suppress_tokens": nil, "do_sample": {true}, "epsilon_cutoff": {0.0}, "eta_cutoff": {0.0},
	"exponential_decay_length_penalty": nil, "forced_bos_token_id": nil, "forced_eos_token_id": nil, "guidance_scale": {1.0},
	"min_length": {0.0}, "min_new_tokens": {0.0}, "no_repeat_ngram_size": {0.0}, "num_beams": {1.0}, "penalty_alpha": {0.0},
	"sequence_bias": nil, "stop_strings": nil, "suppress_tokens": nil, "top_h": nil, "typical_p": {1.0},
}

// configKeys is all of a configuration file.
type configKeys map[string]any

// check refuses a key that the family's settings would pass over, though it asks for other results.
func (keys configKeys) check(family architecture) error {
	for _, key := range keys.among(foreignKeys) {
		if !slices.Contains(family.ownKeys, key) {
			text, _ := json.Marshal(keys[key]) // It has just been parsed.
			return fmt.Errorf("%s is %.60s, which a %s cannot be served with: use a model without it", key, text, family.class)
		}
	}
	if text, isWrapped := keys["text_config"].(map[string]any); isWrapped {
		return configKeys(text).check(family)
	}
	return nil
}

// among lists the keys of a table that are set to something other than the table's values for them.
func (keys configKeys) among(table map[string][]any) (set []string) {
	for _, key := range slices.Sorted(maps.Keys(table)) {
		if !isEmpty(keys[key]) && !slices.Contains(table[key], keys[key]) {
			set = append(set, key)
		}
	}
	return set
}

func isEmpty(value any) bool {
	switch value := value.(type) {
	case map[string]any:
		return len(value) == 0
	case []any:
		return len(value) == 0
	}
	return value == nil
}
