package generate

import (
	"cmp"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/lockstep/lockstep/internal/text/tokenizer"
	"github.com/lockstep/lockstep/internal/wire"
)

// Prompt is what the choices of one prompt share.
type Prompt struct {
	Tokens []int32
	// Scores has an entry for each token after the first, if the request asked for them.
	Scores []wire.Token
	// Echo is nil unless the request asked for it.
	Echo *Echo
	// IsCut says that a part of the source was left out.
	IsCut bool

	seed uint64
	// forks is as in request.Sequence.
	forks []int
	// maxTokens is how many tokens may follow it.
	maxTokens    int
	awaitsScores bool
	// cached counts the tokens that the choice which scored the prompt found computed.
	cached int
}

// Echo is a prompt as it comes before its completions.
type Echo struct {
	Text  string
	Runes int
	// Offsets says where each token starts, in characters.
	Offsets []int
}

// prompter turns one request's sources into prompts that fit the context.
type prompter struct {
	payer
	vocabulary *vocabulary
	request    *Request
	newSeed    func() uint64

	maxModelLen int
	// longest is how many tokens of a sequence the memory holds.
	longest      int
	maxNewTokens int
	// textBytes is the size of all of the sources together, since many short ones are as costly as a long one.
	textBytes int
}

func (p *prompter) prompts(sources []Source) ([]Prompt, error) {
	for _, source := range sources {
		p.textBytes += len(source.Text) + source.Infill.bytes()
	}
	prompts := make([]Prompt, len(sources))
	for i, source := range sources {
		var err error
		if prompts[i], err = p.prompt(source); err != nil {
			return nil, err
		}
	}
	return prompts, nil
}

func (p *prompter) prompt(source Source) (prompt Prompt, err error) {
	prompt.seed = p.request.Params.Seed
	if !p.request.IsSeeded {
		prompt.seed = p.newSeed()
	}
	tokens := source.Tokens
	if source.Infill != nil {
		tokens, prompt.IsCut, err = infillPrompt(p, source)
		source.IsText = false
	} else if source.IsText {
		tokens, err = p.encode(source)
	}
	if err != nil {
		return prompt, err
	}
	if keep := p.tokensToKeep(); len(tokens) > keep {
		tokens = tokens[len(tokens)-keep:]
		prompt.IsCut = true
		source.IsText = false
	}
	if prompt.maxTokens, err = p.fit(source.Field, len(tokens)); err != nil {
		return prompt, err
	}
	if err := p.account.Reserve(promptTokenBytes*int64(len(tokens)), "its prompts"); err != nil {
		return prompt, err
	}
	// The copy lets go of spare room, and of the tokens that were cut off.
	prompt.Tokens = slices.Clone(tokens)
	prompt.awaitsScores = p.request.Output.PromptLogprobs != wire.NoLogprobs
	if p.request.Output.HasEcho {
		prompt.Echo, err = p.echo(source, prompt.Tokens)
	}
	return prompt, err
}

func (p *prompter) tokensToKeep() int {
	switch r := p.request; {
	case r.KeepLast == 0:
		return math.MaxInt
	case r.KeepLast != AsManyAsFit:
		return r.KeepLast
	case r.MaxTokens == AsManyAsFit:
		return p.longest - 1
	default:
		return max(1, p.longest-r.MaxTokens)
	}
}

func (p *prompter) encode(source Source) ([]int32, error) {
	if err := p.vocabulary.need(source.Field); err != nil {
		return nil, err
	}
	if err := p.checkSize(source.Field, len(source.Text)); err != nil {
		return nil, err
	}
	if err := p.checkStart(source); err != nil {
		return nil, err
	}
	tokens, err := tokenize(p.payer, p.vocabulary.tokenizer, source.Text, p.request.Input.AddsSpecialTokens, p.textBytes)
	return tokens, cmp.Or(err, p.vocabulary.checkKnown(source.Field, tokens))
}

// tokenize encodes one of a request's texts, which have requestBytes in all.
func tokenize(p payer, t *tokenizer.Tokenizer, text string, addSpecial bool, requestBytes int) (tokens []int32, err error) {
	cost := textCost("tokenizing its prompt", requestBytes, 0)
	if cost.IsSlow {
		// Finding the memory may take a pass of the normalizer over the text.
		if err := p.cores.Do(p.ctx, func() { cost.ScratchBytes = int64(t.MemoryToEncode(text)) }); err != nil {
			return nil, err
		}
	}
	err = p.spend(cost, func() error {
		tokens = t.Encode(text, addSpecial)
		return nil
	})
	return tokens, err
}

// checkSize refuses, without tokenizing it, a text that would not fit even if every token were the longest.
func (p *prompter) checkSize(f Field, size int) error {
	if least := size / p.vocabulary.longest; p.request.KeepLast == 0 && least > p.maxModelLen {
		return tooLong(f, "at least "+strconv.Itoa(least), p.maxModelLen)
	}
	return nil
}

// checkStart refuses a huge text that has only short tokens, or whose start alone overfills the context.
func (p *prompter) checkStart(source Source) error {
	const generousBytesPerToken, quickToTokenize = 12, 32 << 10
	size := max(generousBytesPerToken*p.maxModelLen, quickToTokenize)
	if p.request.KeepLast != 0 || len(source.Text) < 2*size {
		return nil
	}
	least := (len(source.Text) - 1) / p.vocabulary.longestIn(source.Text)
	if least <= p.maxModelLen {
		start, err := tokenize(p.payer, p.vocabulary.tokenizer, source.Text[:size], false, p.textBytes)
		if err != nil {
			return err
		}
		least = len(start)
	}
	if least > p.maxModelLen {
		return tooLong(source.Field, "more than "+strconv.Itoa(least), p.maxModelLen)
	}
	return nil
}

// tooLong and the messages in fit have two phrases by which clients know the error: Anthropic's "prompt is too long",
// and OpenAI's "this model's maximum context length is". Some read the two numbers after the first.
func tooLong(f Field, tokens string, maxModelLen int) error {
	return f.errorf("cannot be served, since the prompt is too long: %s tokens > %d; this model's maximum context length is %d tokens, "+
		"output included; shorten it or raise --max-model-len", tokens, maxModelLen-1, maxModelLen)
}

// fit returns how many tokens may follow a prompt of some length.
func (p *prompter) fit(f Field, length int) (int, error) {
	r := p.request
	room := p.maxModelLen - length
	limit := r.MaxTokens
	switch {
	case length == 0:
		return 0, f.errorf("must not be empty")
	case room < 0 || room == 0 && limit != 0:
		return 0, tooLong(f, strconv.Itoa(length), p.maxModelLen)
	case limit > room && r.Fields.MaxTokens != "":
		return 0, r.Fields.MaxTokens.errorf("is %d, and for that the prompt is too long: it has %d tokens, and this model's maximum context length is %d tokens; "+
			"ask for at most %d", limit, length, p.maxModelLen, room)
	case limit > room || limit == AsManyAsFit:
		limit = room
	}
	limit = min(limit, p.longest-length)
	if limit < 0 || limit == 0 && r.MaxTokens != 0 {
		return 0, f.errorf("cannot be served, since the prompt is too long: %d tokens > %d; this model's maximum context length is %d tokens, but "+
			"this server's memory holds a context length of %d tokens, output included; shorten it, or give the server more memory or more workers",
			length, p.longest-1, p.maxModelLen, p.longest)
	}
	limit = min(limit, cmp.Or(p.maxNewTokens, limit), cmp.Or(r.ModelsLimit, limit))
	if r.MinTokens > limit {
		return 0, r.Fields.MinTokens.errorf("is %d, but at most %d tokens may be generated", r.MinTokens, limit)
	}
	return limit, nil
}

// echo repeats a source's own text if it has one, and else decodes its tokens.
func (p *prompter) echo(source Source, tokens []int32) (*Echo, error) {
	const offsetBytes = 8
	size := len(source.Text)
	if !source.IsText {
		size = p.vocabulary.decodedBytes(tokens)
	}
	// One copy of the text is kept, and another is made for the choice that is being written.
	if err := p.account.Reserve(int64(2*size+offsetBytes*len(tokens)), "its echo"); err != nil {
		return nil, err
	}
	t := p.vocabulary.tokenizer
	switch {
	case t == nil:
		return &Echo{Offsets: make([]int, len(tokens))}, nil
	case source.IsText:
		return newEcho(t, strings.Clone(source.Text), tokens), nil
	}
	return newEcho(t, t.Decode(tokens, false), tokens), nil
}

func newEcho(t *tokenizer.Tokenizer, text string, tokens []int32) *Echo {
	e := &Echo{Text: text, Runes: utf8.RuneCountInString(text), Offsets: make([]int, len(tokens))}
	decoder := t.NewDecoder(nil, false)
	offset := 0
	for i, id := range tokens {
		e.Offsets[i] = min(offset, e.Runes)
		piece := decoder.Add(id)
		// A special token that the tokenizer added takes no room in the text.
		if strings.HasPrefix(text, piece) || !t.IsSpecial(id) {
			text = text[min(len(piece), len(text)):]
			offset += utf8.RuneCountInString(piece)
		}
	}
	return e
}
