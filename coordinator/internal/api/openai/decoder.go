package openai

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/lockstep/lockstep/coordinator/internal/api/field"
	"github.com/lockstep/lockstep/coordinator/internal/api/generate"
	"github.com/lockstep/lockstep/coordinator/internal/api/httpx"
	"github.com/lockstep/lockstep/coordinator/internal/budget"
	"github.com/lockstep/lockstep/internal/wire"
)

// decoder fills one request from a body. It notes a mistake in the body, whose Err is read at the end.
type decoder struct {
	config  *Config
	body    field.Object
	id      string
	account *budget.Account

	// request starts as the server's defaults.
	request   *generate.Request
	reporting reporting
}

// readShared reads the fields that all generating routes have.
func (d *decoder) readShared() {
	body, r := d.body, d.request
	r.Choices = body.Get("n").Int(1, 1, maxChoices)
	r.Priority = body.Get("priority").Int(0, math.MinInt32, math.MaxInt32)
	r.CacheSalt = readSalt(body.Get("cache_salt"))
	r.Output.HasTokenIDs = body.Get("return_token_ids").Bool(false)
	r.Output.PromptLogprobs = d.readLogprobs(body.Get("prompt_logprobs"))
	d.reporting.promptLogprobs = r.Output.PromptLogprobs
	d.reporting.tokensAsIDs = readDefaultable(body, r, d.config.Defaults.tokensAsIDs)
	r.Params.Bias = readBias(body.Get("logit_bias"), d.config.Vocab)
	d.readStops()
	d.readStreaming()
	truncation := body.Get("truncate_prompt_tokens")
	r.KeepLast = truncation.Int(0, generate.AsManyAsFit, d.config.MaxModelLen)
	if truncation.Present() && r.KeepLast == 0 {
		truncation.Refuse("must be positive, or -1 for as many as fit")
	}
	refuseUnsupported(body, r.Choices)
}

func (d *decoder) readLogprobs(v field.Value) int {
	return v.Int(wire.NoLogprobs, 0, d.config.MaxLogprobs)
}

func (d *decoder) readStops() {
	body, r := d.body, d.request
	stop := body.Get("stop")
	items := []field.Value{stop}
	if !stop.IsString() {
		items = stop.List(maxStopStrings)
	}
	for _, item := range items {
		text := item.Text()
		if text == "" || len(text) > maxStopBytes {
			item.Refuse("must be a string of 1 to %d bytes", maxStopBytes)
		}
		r.StopTexts = append(r.StopTexts, text)
	}
	r.Output.KeepsStopText = body.Get("include_stop_str_in_output").Bool(false)
	r.StopTokens = body.Get("stop_token_ids").Tokens(d.config.Vocab, maxStopTokens)
	r.MinTokens = body.Get("min_tokens").Int(0, 0, d.config.MaxModelLen)
	r.Fields = generate.Fields{StopTexts: "stop", MinTokens: "min_tokens", IgnoresEOS: "ignore_eos"}
}

func (d *decoder) readStreaming() {
	d.request.Output.IsStreamed = d.body.Get("stream").Bool(false)
	options := d.body.Get("stream_options").Object()
	if options.Present() && !d.request.Output.IsStreamed {
		options.Refuse("needs stream to be true")
	}
	d.reporting.usageAtEnd = options.Get("include_usage").Bool(false)
	d.reporting.usageInChunks = options.Get("continuous_usage_stats").Bool(false)
}

// readMaxTokens falls back on the operator's default, and then on the route's.
func (d *decoder) readMaxTokens(v field.Value, fallback, least int) {
	r := d.request
	r.MaxTokens = v.Int(cmp.Or(r.MaxTokens, fallback), least, math.MaxInt32)
	if v.Present() {
		r.Fields.MaxTokens = nameOf(v)
	}
}

// setConversation makes a conversation the input, with the format that its reply must have.
func (d *decoder) setConversation(c *generate.Conversation, tools *toolSet, format field.Value) {
	d.request.Format = readFormat(d.body, format)
	tools.enforceSchemas()
	c.Tools = tools.Tools
	d.request.Input = generate.Input{Conversation: c, AddsSpecialTokens: d.body.Get("add_special_tokens").Bool(false)}
}

// envelope is called once all fields have been read.
func (d *decoder) envelope(idPrefix, chunkType string) envelope {
	e := envelope{reporting: d.reporting, id: idPrefix + d.id, chunkType: chunkType, model: d.config.Names[0], created: time.Now().Unix()}
	e.tokenIDs = d.request.Output.HasTokenIDs
	e.logprobs = d.request.Output.Logprobs
	e.bytesOf = d.config.Generator.Bytes
	return e
}

func nameOf(v field.Value) generate.Field { return generate.Field(v.Name()) }

func readLabel(v field.Value) string {
	text := v.Text()
	if v.Present() && !httpx.IsLabel(text) {
		v.Refuse("must be 1 to %d bytes long, with no control characters", httpx.MaxLabelBytes)
	}
	return text
}

func readSalt(v field.Value) string {
	salt := v.Text()
	if v.Present() && (salt == "" || utf8.RuneCountInString(salt) > maxSaltRunes) {
		v.Refuse("must be 1 to %d characters long", maxSaltRunes)
	}
	return salt
}

func readBias(v field.Value, vocab int) (bias []wire.Bias) {
	values := map[int32]float32{}
	v.Members(maxBiasedTokens, func(name string, member field.Value) {
		id, err := strconv.Atoi(name)
		if err != nil || id < 0 || id >= vocab {
			v.Refuse("has the key %q, which is not a token id from 0 to %d", field.Shorten(name), vocab-1)
		}
		value := member.Required().Float(0, -math.MaxFloat32, math.MaxFloat32)
		values[int32(id)] = float32(min(100, max(-100, value)))
	})
	for _, id := range slices.Sorted(maps.Keys(values)) {
		bias = append(bias, wire.Bias{Token: id, Value: values[id]})
	}
	return bias
}
