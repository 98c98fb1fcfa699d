package decode

import (
	"cmp"
	"math"
	"slices"
	"strings"

	"github.com/lockstep/lockstep/coordinator/internal/api/field"
	"github.com/lockstep/lockstep/coordinator/internal/api/generate"
)

// Defaults is what a request is before its own fields have been read.
type Defaults struct {
	Request generate.Request
	// MaxNewTokens caps every reply, unless it is zero.
	MaxNewTokens int

	tokensAsIDs bool
}

// defaultable lists the fields whose default the operator can choose.
var defaultable = []string{
	"temperature", "top_p", "top_k", "min_p", "repetition_penalty", "presence_penalty", "frequency_penalty",
	"seed", "ignore_eos", "skip_special_tokens", "return_tokens_as_token_ids", "max_tokens", "max_new_tokens",
}

// ReadDefaults applies the operator's overrides, which are an object with a request's field names, to the model's defaults.
func ReadDefaults(overrides string, model generate.Request) (Defaults, error) {
	given, err := field.Parse(cmp.Or(overrides, "{}"))
	if err != nil {
		return Defaults{}, err
	}
	given.Members(maxTemplateKwargs, func(name string, v field.Value) {
		if !slices.Contains(defaultable, name) {
			v.Refuse("is not one of %s", strings.Join(defaultable, ", "))
		}
	})
	d := Defaults{Request: model}
	d.tokensAsIDs = readDefaultable(given, &d.Request, false)
	d.MaxNewTokens = given.Get("max_new_tokens").Int(0, 1, math.MaxInt32)
	d.Request.MaxTokens = generate.AsManyAsFit
	if v := given.Get("max_tokens"); !v.Equals(generate.AsManyAsFit) {
		d.Request.MaxTokens = v.Int(0, 1, math.MaxInt32)
	}
	if d.Request.MaxTokens != 0 || d.MaxNewTokens != 0 {
		d.Request.ModelsLimit = 0
	}
	return d, given.Err()
}

// ReadTemplateVariables reads the operator's defaults for chat_template_kwargs.
func ReadTemplateVariables(text string) ([]generate.Variable, error) {
	given, err := field.Parse(cmp.Or(text, "{}"))
	if err != nil {
		return nil, err
	}
	variables := readVariables(given)
	return variables, given.Err()
}

// readDefaultable changes those of a request's settings that a body gives. It returns whether tokens are named by their ids.
func readDefaultable(body field.Object, r *generate.Request, tokensAsIDs bool) bool {
	const unseeded = -1
	p := &r.Params
	if v := body.Get("seed"); v.Present() {
		seed := v.Int64(unseeded, math.MinInt64, math.MaxInt64)
		r.IsSeeded = seed != unseeded
		p.Seed = uint64(seed)
	}
	p.Temperature = readFloat(body.Get("temperature"), p.Temperature, 0, 2)
	p.TopK = max(0, body.Get("top_k").Int(p.TopK, -1, math.MaxInt32))
	p.TopP = readPositive(body.Get("top_p"), p.TopP, 1)
	p.MinP = readFloat(body.Get("min_p"), p.MinP, 0, 1)
	p.RepetitionPenalty = readPositive(body.Get("repetition_penalty"), p.RepetitionPenalty, 100)
	p.FrequencyPenalty = readFloat(body.Get("frequency_penalty"), p.FrequencyPenalty, -2, 2)
	p.PresencePenalty = readFloat(body.Get("presence_penalty"), p.PresencePenalty, -2, 2)
	r.IgnoresEOS = body.Get("ignore_eos").Bool(r.IgnoresEOS)
	r.Output.SkipsSpecialTokens = body.Get("skip_special_tokens").Bool(r.Output.SkipsSpecialTokens)
	return body.Get("return_tokens_as_token_ids").Bool(tokensAsIDs)
}

func readFloat(v field.Value, fallback float32, low, high float64) float32 {
	return float32(v.Float(float64(fallback), low, high))
}

// readPositive refuses zero, and what rounds to it, since to the sampler that means off.
func readPositive(v field.Value, fallback float32, high float64) float32 {
	number := readFloat(v, fallback, 0, high)
	if number == 0 && v.Present() {
		v.Refuse("must be above 0")
	}
	return number
}
