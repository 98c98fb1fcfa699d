package checkpoint

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/files/userfile"
)

// overridable are the keys of config.json that can change while the weights stay what they are.
var overridable = []string{"max_position_embeddings", "rope_parameters", "rope_scaling", "rope_theta"}

// Override gives new values to keys of config.json, as a JSON object. It works on a GGUF file's config too.
func Override(c arch.Config, object string) (arch.Config, error) {
	var keys map[string]json.RawMessage
	var s llamaSettings
	for _, target := range []any{&keys, &s} {
		if err := json.Unmarshal([]byte(cmp.Or(object, "{}")), target); err != nil {
			return c, errors.New(userfile.ExplainJSON([]byte(object), err))
		}
	}
	if text, ok := keys["text_config"]; ok && (c.GatedAttention || c.PostNorms) {
		c, err := Override(c, string(text))
		if err != nil {
			return c, err
		}
		delete(keys, "text_config")
		rest, _ := json.Marshal(keys) // these were just parsed
		return Override(c, string(rest))
	}
	for _, key := range slices.Sorted(maps.Keys(keys)) {
		if !slices.Contains(overridable, key) {
			return c, fmt.Errorf("%.40q cannot be overridden, only %s: change it in a copy of the model's folder", key, strings.Join(overridable, ", "))
		}
	}
	if len(keys) == 0 {
		return c, nil
	} else if c.RopeTheta == 0 {
		return c, fmt.Errorf("%s has learned positions, which cannot be stretched: leave it out", c.Architecture)
	}
	if c.Full.HeadDim != 0 {
		return overrideFull(c, keys, object)
	}
	rope, trained := cmp.Or(s.Scaling, s.Parameters), cmp.Or(c.RopeScaling.OriginalContext, c.Context)
	if c.RotaryDim != 0 && rope.RotatedFraction != 0 && int(float64(c.HeadDim)*rope.RotatedFraction) != c.RotaryDim {
		return c, errors.New("partial_rotary_factor cannot be overridden: leave it out, or give the model's value")
	}
	c.RopeTheta, c.Context = cmp.Or(rope.Theta, s.Theta, c.RopeTheta), cmp.Or(s.Context, c.Context)
	if keys["rope_scaling"] != nil || keys["rope_parameters"] != nil {
		if rope.Factor != 0 && rope.Type+rope.OldType == "" { // as llama.cpp takes a factor alone
			if rope.Type = "linear"; c.RopeScaling.FastTurns != 0 {
				rope.Type = "yarn"
			}
		}
		rope.OriginalContext = cmp.Or(rope.OriginalContext, trained)
		scaling, err := rope.scaling(c.Context)
		if err != nil {
			return c, err
		}
		if c.RopeScaling = scaling; s.Context == 0 && scaling.LowFreqFactor == 0 {
			c.Context = max(c.Context, int(min(scaling.Factor*float64(rope.OriginalContext), maxSize)))
		}
	}
	return c, cmp.Or(checkSize("max_position_embeddings", c.Context, maxSize), checkPositive("rope_theta", c.RopeTheta))
}

// overrideFull stretches only the layers without a window, as transformers and llama.cpp do.
func overrideFull(c arch.Config, keys map[string]json.RawMessage, object string) (arch.Config, error) {
	var byType map[string]json.RawMessage
	if json.Unmarshal(keys["rope_parameters"], &byType) == nil && (byType["full_attention"] != nil || byType["sliding_attention"] != nil) {
		return c, errors.New("rope_parameters cannot be overridden for each type of layer: give rope_scaling, which applies to those without a window")
	}
	full := c.WithFull()
	full.Full = arch.FullAttention{}
	full, err := Override(full, object)
	c.Context = full.Context
	c.Full.RopeTheta = full.RopeTheta
	c.Full.RopeScaling = full.RopeScaling
	return c, err
}

// LinearContext is a config.json's context times the factor of any linear scaling, as vLLM has it.
func LinearContext(c arch.Config) int {
	if s := c.RopeScaling; s.Factor > 1 && s.OriginalContext == 0 {
		return max(c.Context, int(min(s.Factor*float64(c.Context), maxSize)))
	}
	return c.Context
}
