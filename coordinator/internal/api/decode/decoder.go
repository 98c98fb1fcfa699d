package decode

import (
	"cmp"
	"math"
	"net/http"
	"time"
	"unicode/utf8"

	"github.com/lockstep/lockstep/coordinator/internal/api/field"
	"github.com/lockstep/lockstep/coordinator/internal/api/generate"
	"github.com/lockstep/lockstep/coordinator/internal/api/httpx"
	"github.com/lockstep/lockstep/coordinator/internal/api/respond"
	"github.com/lockstep/lockstep/internal/wire"
)

// Decoder fills one request from a body. It notes a mistake in the body, whose Err is read at the end.
type Decoder struct {
	Model    *Model
	Exchange *httpx.Exchange
	Body     field.Object
	// Request starts as the server's defaults.
	Request *generate.Request
	// TokensAsIDs says that logprobs name tokens by their ids.
	TokensAsIDs bool

	keepAlive  time.Duration
	resumption *respond.Resumption
}

// Answer runs the request and writes its answer. The caller must not use the decoder again, since that holds the body.
func (d *Decoder) Answer(format respond.Format) error {
	return respond.Generate(d.Exchange, d.Model.Generator, d.Request, format, respond.Options{KeepAlive: d.keepAlive, Resumption: d.resumption})
}

// AnswerCount adds the length of the request's prompt to an answer, as input_tokens, and sends it.
func (d *Decoder) AnswerCount(answer httpx.Object) error {
	tokens, err := d.Model.Generator.Tokenize(d.Exchange.Context(), d.Exchange.Account, &d.Request.Input)
	if err != nil {
		return err
	}
	return d.Exchange.Send(http.StatusOK, answer.With("input_tokens", len(tokens)))
}

// readShared reads the fields that all generating routes have.
func (d *Decoder) readShared() {
	body, r := d.Body, d.Request
	r.Choices = body.Get("n_cmpl").Or(body.Get("n")).Int(1, 1, maxChoices)
	r.Priority = body.Get("priority").Int(0, math.MinInt32, math.MaxInt32)
	r.CacheSalt = ReadSalt(body.Get("cache_salt"))
	r.Output.HasTokenIDs = body.Get("return_token_ids").Bool(false)
	r.Output.PromptLogprobs = d.ReadLogprobs(body.Get("prompt_logprobs"))
	d.TokensAsIDs = readDefaultable(body, r, d.Model.Defaults.tokensAsIDs)
	r.Params.Bias = readBias(body.Get("logit_bias"), d.Model.Vocab)
	readLlamaSampling(body, &r.Params, d.Model.MaxModelLen)
	d.readStops()
	d.readStreaming()
	truncation := body.Get("truncate_prompt_tokens")
	r.KeepLast = truncation.Int(0, generate.AsManyAsFit, d.Model.MaxModelLen)
	if truncation.Present() && r.KeepLast == 0 {
		truncation.Refuse("must be positive, or -1 for as many as fit")
	}
	if side := body.Get("truncation_side"); side.OneOf("left", "right") == "right" && truncation.Present() {
		side.Refuse("must be left, since truncation keeps the end of a prompt")
	}
	refuseUnsupported(body, r.Choices)
}

// ReadLogprobs reads how many of the likeliest tokens to report. An absent count is wire.NoLogprobs.
func (d *Decoder) ReadLogprobs(v field.Value) int {
	return v.Int(wire.NoLogprobs, 0, d.Model.MaxLogprobs)
}

// ReadProbs reads llama-server's spelling of that count, in which zero is none.
func (d *Decoder) ReadProbs(v field.Value) int { return cmp.Or(d.ReadLogprobs(v), wire.NoLogprobs) }

func (d *Decoder) readStops() {
	body, r := d.Body, d.Request
	d.ReadStopTexts(body.Get("stop"))
	r.Output.KeepsStopText = body.Get("include_stop_str_in_output").Bool(false)
	r.StopTokens = body.Get("stop_token_ids").Tokens(d.Model.Vocab, maxStopTokens)
	r.MinTokens = body.Get("min_tokens").Int(0, 0, d.Model.MaxModelLen)
	r.Fields = generate.Fields{StopTexts: "stop", MinTokens: "min_tokens", IgnoresEOS: "ignore_eos"}
	r.Output.Lines = generate.LineLimits{
		Indent: body.Get("n_indent").Int(0, 0, math.MaxInt32),
		Time:   time.Duration(body.Get("t_max_predict_ms").Int(0, -1, math.MaxInt32)) * time.Millisecond,
	}
}

// ReadStopTexts adds a stop string, or a list of them.
func (d *Decoder) ReadStopTexts(stop field.Value) {
	r := d.Request
	items := []field.Value{stop}
	if !stop.IsString() {
		items = stop.List(maxStopStrings - len(r.StopTexts))
	}
	for _, item := range items {
		text := item.Text()
		if text == "" || len(text) > maxStopBytes {
			item.Refuse("must be a string of 1 to %d bytes", maxStopBytes)
		}
		r.StopTexts = append(r.StopTexts, text)
	}
}

func (d *Decoder) readStreaming() {
	d.Request.Output.IsStreamed = d.Body.Get("stream").Bool(false)
	if options := d.Body.Get("stream_options").Object(); options.Present() && !d.Request.Output.IsStreamed {
		options.Refuse("needs stream to be true")
	}
	d.keepAlive = d.Model.KeepAlive
	if v := d.Body.Get("sse_ping_interval"); v.Present() {
		d.keepAlive = time.Duration(v.Int(0, -1, math.MaxInt32)) * time.Second
	}
}

// ReadMaxTokens falls back on the operator's default, and then on the route's. As in llama-server, n_predict comes
// first and is lowered to the room that the context has, and -1 leaves only the operator's default.
func (d *Decoder) ReadMaxTokens(v field.Value, fallback, least int) {
	r, predict := d.Request, d.Body.Get("n_predict")
	if v.Equals(generate.AsManyAsFit) || predict.Equals(generate.AsManyAsFit) {
		fallback = generate.AsManyAsFit
	}
	if v.Present() || predict.Present() {
		r.ModelsLimit = 0
	}
	r.MaxTokens = cmp.Or(r.MaxTokens, fallback)
	switch {
	case predict.Present() && !predict.Equals(generate.AsManyAsFit):
		r.MaxTokens = predict.Int(0, generate.AsManyAsFit, math.MaxInt32)
	case v.Present() && !v.Equals(generate.AsManyAsFit):
		r.MaxTokens = v.Int(0, least, math.MaxInt32)
		r.Fields.MaxTokens = NameOf(v)
	}
}

// SetConversation makes a conversation the input. The format is the route's field for what its reply must be.
func (d *Decoder) SetConversation(c *generate.Conversation, tools *ToolSet, format field.Value) {
	RefuseHere(d.Body, "use /v1/completions", "suffix")
	d.Request.Format = ReadFormat(d.Body, format)
	c.Tools = tools.Enforced()
	d.Request.Input = generate.Input{Conversation: c, AddsSpecialTokens: d.Body.Get("add_special_tokens").Bool(false)}
	d.Request.Output.KeepsThinking = ReadReasoningFormat(d.Body) == "none"
}

// NameOf is a value's path, for a mistake that is found later.
func NameOf(v field.Value) generate.Field { return generate.Field(v.Name()) }

// ReadLabel reads a name that is fit for a header or a log.
func ReadLabel(v field.Value) string {
	text := v.Text()
	if v.Present() && !httpx.IsLabel(text) {
		v.Refuse("must be 1 to %d bytes long, with no control characters", httpx.MaxLabelBytes)
	}
	return text
}

// ReadSalt reads a cache_salt.
func ReadSalt(v field.Value) string {
	salt := v.Text()
	if v.Present() && (salt == "" || utf8.RuneCountInString(salt) > maxSaltRunes) {
		v.Refuse("must be 1 to %d characters long", maxSaltRunes)
	}
	return salt
}
