package api

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"

	"github.com/lockstep/lockstep/coordinator/internal/api/field"
	"github.com/lockstep/lockstep/coordinator/internal/budget"
	"github.com/lockstep/lockstep/internal/wire"
)

// prompt is one prompt, given as text or as ids.
type prompt struct {
	source field.Value
	text   string
	ids    []int32

	isText, truncated bool
}

func (s *server) needTokenizer(v field.Value) {
	if s.Tokenizer == nil {
		v.Refuse("needs a tokenizer, and this model has none; send token ids as the prompt of /v1/completions")
	}
}

// readPrompts reads a string, a list of token ids, or a list of either.
func (s *server) readPrompts(j *job) {
	v := j.body.Get("prompt").Required()
	items := []field.Value{v}
	if v.IsList() && !v.IsNumberList() && !v.IsEmpty() {
		items = v.List(maxSequences)
	}
	if len(items)*j.n > maxSequences {
		v.Refuse("times n makes %d sequences, over the limit of %d", len(items)*j.n, maxSequences)
	}
	limit := s.MaxModelLen
	if j.truncates() {
		limit = math.MaxInt
	}
	for _, item := range items {
		p := prompt{source: item}
		switch {
		case item.IsString():
			p.text, p.isText = item.Text(), true
		case !item.IsList():
			item.Refuse("must be a string or a list of token ids")
		case item.Len() > limit:
			s.refuseLength(item, strconv.Itoa(item.Len()))
		default:
			p.ids = item.Tokens(s.Vocab, limit)
		}
		j.prompts = append(j.prompts, p)
	}
}

func (j *job) truncates() bool { return j.body.Get("truncate_prompt_tokens").Present() }

func (s *server) refuseLength(v field.Value, tokens string) {
	v.Refuse("has %s tokens, but the model's maximum context length is %d tokens, output included; "+
		"shorten it or raise --max-model-len", tokens, s.MaxModelLen)
}

// plan tokenizes the prompts and makes n sequences of each.
func (s *server) plan(j *job, addSpecial bool) error {
	addSpecial = j.body.Get("add_special_tokens").Bool(addSpecial)
	keep := s.readTruncation(j)
	textBytes := 0
	for _, p := range j.prompts {
		textBytes += len(p.text)
	}
	for i := 0; i < len(j.prompts) && j.body.Err() == nil && j.expenses.err == nil; i++ {
		p := &j.prompts[i]
		if p.isText {
			s.encode(j, p, addSpecial, textBytes > quickTextBytes)
		}
		if len(p.ids) > keep {
			p.ids, p.truncated = p.ids[len(p.ids)-keep:], true
		}
		// The copy lets go of the tokens that were cut off.
		p.ids = slices.Clone(p.ids)
		j.expenses.reserve(promptTokenBytes*int64(len(p.ids)), "its prompts")
		sequence := j.sequence
		sequence.Prompt, sequence.MaxTokens = p.ids, s.fit(j, p)
		if !j.seeded {
			sequence.Params.Seed = s.newSeed()
		}
		j.shared = append(j.shared, Prompt{Tokens: p.ids, awaitsScores: sequence.PromptLogprobs != wire.NoLogprobs})
		for sequence.Params.Choice = 0; sequence.Params.Choice < j.n; sequence.Params.Choice++ {
			j.sequences = append(j.sequences, sequence)
			sequence.PromptLogprobs = wire.NoLogprobs
		}
	}
	return cmp.Or(j.expenses.err, j.body.Err())
}

// A text up to this size is rendered and tokenized in some tens of milliseconds.
const quickTextBytes = 64 << 10

func tokenizingCost(textBytes int, isSlow bool) budget.Cost {
	cost := budget.Cost{Purpose: "tokenizing its prompt", IsSlow: isSlow}
	if isSlow {
		cost.ScratchBytes = 64 * int64(textBytes)
	}
	return cost
}

// newSeed is for a sequence whose request has none. With a seed of the server's, a run can be repeated.
func (s *server) newSeed() uint64 {
	if s.Defaults.seed == nil {
		return rand.Uint64()
	}
	return rand.NewPCG(uint64(*s.Defaults.seed), s.unseeded.Add(1)).Uint64()
}

// readTruncation returns how many of a prompt's last tokens to keep.
func (s *server) readTruncation(j *job) int {
	v := j.body.Get("truncate_prompt_tokens")
	keep := v.Int(math.MaxInt, -1, s.MaxModelLen)
	switch {
	case keep == 0:
		v.Refuse("must be positive, or -1 for as many as fit")
	case keep == -1 && j.maxTokens == unlimited:
		return s.Longest() - 1
	case keep == -1:
		return max(1, s.Longest()-j.maxTokens)
	}
	return keep
}

func (s *server) encode(j *job, p *prompt, addSpecial, isSlow bool) {
	if s.needTokenizer(p.source); s.Tokenizer == nil {
		return
	}
	if !j.truncates() && (s.refuseBySize(p.source, len(p.text)) || s.refuseByStart(j.expenses, p)) {
		return
	}
	j.expenses.spend(tokenizingCost(len(p.text), isSlow), func() { p.ids = s.Tokenizer.Encode(p.text, addSpecial) })
	for _, id := range p.ids {
		if int(id) >= s.Vocab {
			p.source.Refuse("has the token %q, which is in the tokenizer but not in the model", s.vocabulary.bytes(id))
		}
	}
}

// refuseBySize refuses, without tokenizing it, a text that would not fit even if every token were the longest.
func (s *server) refuseBySize(v field.Value, size int) bool {
	least := size / s.vocabulary.longest
	if least > s.MaxModelLen {
		s.refuseLength(v, "at least "+strconv.Itoa(least))
	}
	return least > s.MaxModelLen
}

// refuseByStart refuses a huge text that has only short tokens, or whose start alone overfills the context.
func (s *server) refuseByStart(e *expenses, p *prompt) bool {
	const generousBytesPerToken, quickToTokenize = 12, 32 << 10
	size := max(generousBytesPerToken*s.MaxModelLen, quickToTokenize)
	if len(p.text) < 2*size {
		return false
	}
	least := (len(p.text) - 1) / s.vocabulary.longestIn(p.text)
	if least <= s.MaxModelLen {
		e.spend(tokenizingCost(size, true), func() { least = len(s.Tokenizer.Encode(p.text[:size], false)) })
	}
	if least > s.MaxModelLen {
		s.refuseLength(p.source, "more than "+strconv.Itoa(least))
	}
	return least > s.MaxModelLen
}

// fit returns how many tokens may follow a prompt.
func (s *server) fit(j *job, p *prompt) int {
	room := s.MaxModelLen - len(p.ids)
	limit := j.maxTokens
	switch {
	case len(p.ids) == 0:
		p.source.Refuse("must not be empty")
	case room < 0 || room == 0 && limit != 0:
		s.refuseLength(p.source, strconv.Itoa(len(p.ids)))
	case limit > room && j.maxTokensField.Present():
		j.maxTokensField.Refuse("is %d and the prompt has %d tokens, but the model's maximum context length is %d tokens; "+
			"ask for at most %d", limit, len(p.ids), s.MaxModelLen, room)
	case limit > room || limit == unlimited:
		limit = room
	}
	if held := s.Longest(); held < s.MaxModelLen {
		if limit = min(limit, held-len(p.ids)); limit < 0 || limit == 0 && j.maxTokens != 0 {
			p.source.Refuse("has %d tokens, but this server's memory holds a context length of %d tokens, output included; "+
				"shorten it, or give the server more memory or more workers", len(p.ids), held)
		}
	}
	if most := int(orElse(s.Generation.MaxNewTokens, 0)); most > 0 {
		limit = min(limit, most)
	}
	if j.sequence.MinTokens > limit {
		j.body.Get("min_tokens").Refuse("is %d, but at most %d tokens may be generated", j.sequence.MinTokens, limit)
	}
	return limit
}
