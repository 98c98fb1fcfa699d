package llama

import (
	"cmp"
	"math"
	"slices"
	"strings"

	"github.com/lockstep/lockstep/coordinator/internal/api/decode"
	"github.com/lockstep/lockstep/coordinator/internal/api/field"
	"github.com/lockstep/lockstep/coordinator/internal/api/generate"
	"github.com/lockstep/lockstep/coordinator/internal/api/httpx"
	"github.com/lockstep/lockstep/coordinator/internal/api/respond"
	"github.com/lockstep/lockstep/internal/wire"
)

const (
	maxExtraFiles     = 1024
	maxResponseFields = 64
)

func decodeCompletion(d *decode.Decoder) (respond.Format, error) {
	prompts, err := decode.ReadPrompts(d, d.Body.Get("prompt"))
	if err != nil {
		return nil, err
	}
	return readCompletion(d, prompts)
}

func decodeInfill(d *decode.Decoder) (respond.Format, error) {
	body := d.Body
	prefix, suffix := body.Get("input_prefix").Required(), body.Get("input_suffix").Required()
	infill := &generate.Infill{Field: decode.NameOf(suffix), Suffix: suffix.Text(), Start: body.Get("prompt").Text(), IsInProject: true}
	for _, item := range body.Get("input_extra").List(maxExtraFiles) {
		file := item.Required().Object()
		infill.Files = append(infill.Files, generate.File{Name: cmp.Or(file.Get("filename").Text(), "tmp"), Text: file.Get("text").Required().Text()})
	}
	return readCompletion(d, []generate.Source{{Field: decode.NameOf(prefix), IsText: true, Text: prefix.Text(), Infill: infill}})
}

func readCompletion(d *decode.Decoder, prompts []generate.Source) (respond.Format, error) {
	body, r := d.Body, d.Request
	decode.RefuseHere(body, "use /v1/completions", "suffix", "echo", "return_token_ids")
	if r.Output.PromptLogprobs != wire.NoLogprobs {
		body.Get("prompt_logprobs").Refuse("is not supported on this route; use /v1/completions")
	}
	d.ReadMaxTokens(body.Get("max_completion_tokens").Or(body.Get("max_tokens")), generate.AsManyAsFit, 0)
	// Here a limit never makes a request fail: the reply ends where the context does.
	r.Fields.MaxTokens = ""
	// This is how -1 looks to a client that has read the seed as unsigned.
	if body.Get("seed").Equals(math.MaxUint32) {
		r.IsSeeded = false
	}
	r.Output.Logprobs = d.ReadProbs(body.Get("n_probs").Or(body.Get("logprobs")))
	decode.SetPrompts(d, prompts)

	f := &completionFormat{
		model: d.Model.Names[0], bytesOf: d.Model.Generator.Bytes, hasProbs: r.Output.Logprobs != wire.NoLogprobs, hasNewLine: map[int]bool{},
		hasTokens: body.Get("return_tokens").Bool(false) || r.Output.IsStreamed, hasTimings: body.Get("timings_per_token").Bool(false),
	}
	for _, path := range body.Get("response_fields").Texts(maxResponseFields) {
		// A longer path names nothing either way.
		f.fields = append(f.fields, strings.Clone(field.Shorten(path)))
	}
	r.Output.HasTokenIDs = f.hasTokens
	r.Output.HasEcho = f.fields == nil || slices.Contains(f.fields, "prompt")
	var stopBytes int
	stops := make([]string, len(r.StopTexts))
	for i, text := range r.StopTexts {
		stops[i] = strings.Clone(text)
		stopBytes += len(text)
	}
	f.settings = settingsOf(r).With("stop", stops)
	return f, d.Exchange.Account.Reserve(int64(stopBytes), "its reply")
}

// settingsOf describes a request's sampling in llama-server's words.
func settingsOf(r *generate.Request) httpx.Object {
	p := &r.Params
	seed := int64(math.MaxUint32)
	if r.IsSeeded {
		seed = int64(p.Seed)
	}
	limit := r.MaxTokens
	if limit == 0 && r.Input.Prompts == nil {
		// These are the server's defaults, and it has none for the limit.
		limit = generate.AsManyAsFit
	}
	settings := httpx.NewObject().With("seed", seed).With("temperature", p.Temperature)
	settings = settings.With("top_k", p.TopK).With("top_p", p.TopP).With("min_p", p.MinP)
	settings = settings.With("repeat_last_n", -1).With("repeat_penalty", p.RepetitionPenalty)
	settings = settings.With("presence_penalty", p.PresencePenalty).With("frequency_penalty", p.FrequencyPenalty)
	settings = settings.With("max_tokens", limit).With("n_predict", limit).With("ignore_eos", r.IgnoresEOS)
	settings = settings.With("stream", r.Output.IsStreamed).With("n_probs", max(0, r.Output.Logprobs))
	return settings.With("samplers", decode.SamplerOrder)
}
