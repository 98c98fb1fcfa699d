package api

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strconv"
	"unicode/utf8"

	"github.com/lockstep/lockstep/coordinator/internal/api/field"
	"github.com/lockstep/lockstep/coordinator/internal/api/httpx"
	"github.com/lockstep/lockstep/coordinator/internal/api/reply"
	"github.com/lockstep/lockstep/coordinator/internal/request"
	"github.com/lockstep/lockstep/internal/wire"
)

// job is a request as its fields describe it, whatever the route.
type job struct {
	body     field.Object
	expenses *expenses

	prompts      []prompt
	n            int              // choices per prompt
	sequence     request.Sequence // what the sequences share
	sequences    []request.Sequence
	shared       []Prompt
	sharesScores bool
	vocabulary   *vocabulary
	meter        replyMeter
	seeded       bool
	priority     int
	salt         string

	maxTokensField field.Value
	maxTokens      int // or unlimited

	stopTexts   []string
	stops       *reply.Stops
	keepStop    bool
	skipSpecial bool
	showTags    bool // even so: see vocabulary.tags
	syntax      reply.Syntax

	stream, usageAtEnd, usageInChunks bool
	tokenIDs, tokensAsIDs             bool
	promptLogprobs                    int // as reported under that name
}

// unlimited is the maxTokens of a job that may fill the context.
const unlimited = -1

// readModelRequest reads a body that may name a model.
func (s *server) readModelRequest(x *httpx.Exchange) (body field.Object, err error) {
	err = x.ReadJSON(func(text string) error {
		body, err = field.Parse(text)
		return err
	})
	if err != nil {
		return body, err
	}
	if name := body.Get("model").Text(); name != "" {
		return body, s.checkModel(name)
	}
	return body, body.Err()
}

func readLabel(v field.Value) string {
	text := v.Text()
	if v.Present() && !httpx.IsLabel(text) {
		v.Refuse("must be 1 to %d bytes long, with no control characters", httpx.MaxLabelBytes)
	}
	return text
}

// readJob reads the fields that all generating routes share. It asks after the engine before the
// route renders or tokenizes anything, so that a refusal under overload costs little.
func (s *server) readJob(x *httpx.Exchange) (*job, error) {
	body, err := s.readModelRequest(x)
	if err != nil {
		return nil, err
	}
	x.SuggestID(readLabel(body.Get("request_id")))
	body.Fill(s.Defaults.fields, defaultable...)
	j := &job{
		expenses:       s.expensesOf(x),
		body:           body,
		n:              body.Get("n").Int(1, 1, maxChoices),
		priority:       body.Get("priority").Int(0, math.MinInt32, math.MaxInt32),
		salt:           readSalt(body.Get("cache_salt")),
		skipSpecial:    body.Get("skip_special_tokens").Bool(true),
		tokenIDs:       body.Get("return_token_ids").Bool(false),
		tokensAsIDs:    body.Get("return_tokens_as_token_ids").Bool(false),
		promptLogprobs: body.Get("prompt_logprobs").Int(wire.NoLogprobs, 0, s.Defaults.maxLogprobs),
	}
	j.sequence.Logprobs, j.sequence.PromptLogprobs = wire.NoLogprobs, j.promptLogprobs
	s.readParams(j)
	s.readStops(j)
	j.readStreaming()
	j.refuseUnsupported()
	if err := body.Err(); err != nil {
		return nil, err
	}
	return j, s.Engine.Admit()
}

func (s *server) readParams(j *job) {
	body, model := j.body, &s.Generation
	seed := body.Get("seed").Int64(-1, math.MinInt64, math.MaxInt64)
	j.seeded = seed != -1
	j.sequence.Params = wire.Params{
		Seed:              uint64(seed),
		Temperature:       float32(body.Get("temperature").Float(orElse(model.Temperature, 1), 0, 2)),
		TopK:              max(0, body.Get("top_k").Int(int(orElse(model.TopK, 0)), -1, math.MaxInt32)),
		TopP:              readPositive(body.Get("top_p"), orElse(model.TopP, 1), 1),
		MinP:              float32(body.Get("min_p").Float(orElse(model.MinP, 0), 0, 1)),
		RepetitionPenalty: readPositive(body.Get("repetition_penalty"), orElse(model.RepetitionPenalty, 1), 100),
		FrequencyPenalty:  float32(body.Get("frequency_penalty").Float(0, -2, 2)),
		PresencePenalty:   float32(body.Get("presence_penalty").Float(0, -2, 2)),
		Bias:              s.readBias(body.Get("logit_bias")),
	}
}

func orElse[T int | float32](given *T, fallback float64) float64 {
	if given == nil {
		return fallback
	}
	return float64(*given)
}

// readPositive refuses zero, and what rounds to it, since to the sampler that means off.
func readPositive(v field.Value, fallback, high float64) float32 {
	number := float32(v.Float(fallback, 0, high))
	if number == 0 && v.Present() {
		v.Refuse("must be above 0")
	}
	return number
}

func (s *server) readBias(v field.Value) (bias []wire.Bias) {
	values := map[int32]float32{}
	v.Members(maxBiasedTokens, func(name string, member field.Value) {
		id, err := strconv.Atoi(name)
		if err != nil || id < 0 || id >= s.Vocab {
			v.Refuse("has the key %q, which is not a token id from 0 to %d", field.Shorten(name), s.Vocab-1)
		}
		value := member.Required().Float(0, -math.MaxFloat32, math.MaxFloat32)
		values[int32(id)] = float32(min(100, max(-100, value)))
	})
	for _, id := range slices.Sorted(maps.Keys(values)) {
		bias = append(bias, wire.Bias{Token: id, Value: values[id]})
	}
	return bias
}

func readSalt(v field.Value) string {
	salt := v.Text()
	if v.Present() && (salt == "" || utf8.RuneCountInString(salt) > maxSaltRunes) {
		v.Refuse("must be 1 to %d characters long", maxSaltRunes)
	}
	return salt
}

func (s *server) readStops(j *job) {
	stop := j.body.Get("stop")
	items := []field.Value{stop}
	if !stop.IsString() {
		items = stop.List(maxStopStrings)
	}
	var texts []string
	for _, item := range items {
		if text := item.Text(); text == "" || len(text) > maxStopBytes {
			item.Refuse("must be a string of 1 to %d bytes", maxStopBytes)
		} else {
			texts = append(texts, text)
		}
	}
	if len(texts) > 0 {
		s.needTokenizer(stop)
	}
	j.keepStop = j.body.Get("include_stop_str_in_output").Bool(false)
	j.stopTexts = texts

	ids := j.body.Get("stop_token_ids").Tokens(s.Vocab, maxStopTokens)
	if !j.body.Get("ignore_eos").Bool(false) {
		ids = append(ids, s.vocabulary.endTokens...)
	}
	slices.Sort(ids)
	j.sequence.StopTokens = slices.Compact(ids)
	j.sequence.MinTokens = j.body.Get("min_tokens").Int(0, 0, s.MaxModelLen)
	if j.sequence.MinTokens > 0 && len(j.sequence.StopTokens) >= s.Vocab {
		j.body.Get("min_tokens").Refuse("cannot be met, since every token is a stop token")
	}
}

func (j *job) readStreaming() {
	j.stream = j.body.Get("stream").Bool(false)
	options := j.body.Get("stream_options").Object()
	if options.Present() && !j.stream {
		options.Refuse("needs stream to be true")
	}
	j.usageAtEnd = options.Get("include_usage").Bool(false)
	j.usageInChunks = options.Get("continuous_usage_stats").Bool(false)
}

func (s *server) readMaxTokens(j *job, v field.Value, fallback, least int) {
	j.maxTokensField, j.maxTokens = v, v.Int(cmp.Or(s.Defaults.maxTokens, fallback), least, math.MaxInt32)
}

// unsupported lists fields of OpenAI, vLLM and llama.cpp that would change the result, and what to use instead.
// Each is refused unless it is empty or has its neutral value.
var unsupported = []struct {
	name    string
	neutral float64
	instead string
}{
	{name: "allowed_token_ids", instead: "logit_bias or structured_outputs"},
	{name: "audio"},
	{name: "bad_words", instead: "logit_bias"},
	{name: "chat_template", instead: "the server's --chat-template"},
	{name: "documents"},
	{name: "dry_multiplier"},
	{name: "function_call", instead: "tool_choice"},
	{name: "functions", instead: "tools"},
	{name: "grammar", instead: "structured_outputs"},
	{name: "guided_grammar", instead: "structured_outputs"},
	{name: "guided_whitespace_pattern"},
	{name: "json_schema", instead: "response_format"},
	{name: "kv_transfer_params"},
	{name: "length_penalty", neutral: 1},
	{name: "logits_processors"},
	{name: "mirostat"},
	{name: "mm_processor_kwargs"},
	{name: "moderation"},
	{name: "n_predict", neutral: -1, instead: "max_tokens"},
	{name: "prompt_embeds"},
	{name: "repeat_penalty", neutral: 1, instead: "repetition_penalty"},
	{name: "structural_tag", instead: "structured_outputs"},
	{name: "suffix"},
	{name: "typical_p", neutral: 1},
	{name: "use_beam_search"},
	{name: "vllm_xargs"},
	{name: "web_search_options"},
	{name: "xtc_probability"},
}

func (j *job) refuseUnsupported() {
	for _, u := range unsupported {
		if v := j.body.Get(u.name); !v.IsEmpty() && !v.Equals(u.neutral) {
			v.Refuse("is not supported; use %s", cmp.Or(u.instead, "a request without it"))
		}
	}
	if bestOf := j.body.Get("best_of"); bestOf.Present() && !bestOf.Equals(float64(j.n)) {
		bestOf.Refuse("is not supported unless it equals n")
	}
	for _, modality := range j.body.Get("modalities").List(maxContentParts) {
		modality.OneOf("text")
	}
}

// refuseHere refuses fields that only other routes honour.
func (j *job) refuseHere(why string, names ...string) {
	for _, name := range names {
		if v := j.body.Get(name); !v.IsEmpty() {
			v.Refuse("is not supported on this route; %s", why)
		}
	}
}

func (s *server) reportingOf(j *job) reporting {
	return reporting{j.usageAtEnd, j.usageInChunks, j.tokenIDs, scorer{s.vocabulary.bytes, j.tokensAsIDs, j.sequence.Logprobs, j.promptLogprobs}}
}
