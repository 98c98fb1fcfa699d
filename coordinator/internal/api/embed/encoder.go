package embed

import (
	"cmp"
	"context"
	"slices"
	"strconv"

	"github.com/lockstep/lockstep/coordinator/internal/budget"
	"github.com/lockstep/lockstep/internal/text/tokenizer"
	"github.com/lockstep/lockstep/internal/wire"
)

// Texts up to this size in all are tokenized in some tens of milliseconds.
const quickTextBytes = 64 << 10

// fit is how an input is fitted to the model.
type fit struct {
	// limit counts the special tokens too. A longer input is cut if truncates is set, and refused otherwise.
	limit               int
	truncates, keepsEnd bool
	hasSpecials         bool
}

func (f fit) cut(ids []int32, keep int) []int32 {
	switch {
	case len(ids) <= keep:
		return ids
	case f.keepsEnd:
		return ids[len(ids)-keep:]
	}
	return ids[:keep]
}

func (f fit) tooLong(s *source, tokens string) error {
	return s.errorf("has %s tokens, but the model's maximum context length is %d tokens; "+
		"shorten it, or set truncate_prompt_tokens to -1 to have it cut", tokens, f.limit)
}

// room is how many tokens of its texts a prompt can have beside so many special ones.
func (f fit) room(s *source, specials int) (int, error) {
	if f.limit <= specials {
		return 0, s.errorf("cannot be cut to %d tokens, because the model adds %d of its own", f.limit, specials)
	}
	return f.limit - specials, nil
}

// encoded is a text's own tokens. Only as many are kept as one prompt could use.
type encoded struct {
	ids    []int32
	length int
}

// encoder turns one request's sources into its job's prompts.
type encoder struct {
	*job
	ctx context.Context
}

// encode runs work, in its turn if the sources are large.
func (j *job) encode(ctx context.Context, sources []source, work func(encoder) error) error {
	size := 0
	for _, s := range sources {
		size += len(s.text)
	}
	cost := budget.Cost{Purpose: "tokenizing its inputs", IsSlow: size > quickTextBytes}
	return j.config.Cores.Spend(ctx, j.x.Account, cost, func() error { return work(encoder{j, ctx}) })
}

// addEach makes a prompt of each source. Token ids are taken as they are.
func (e encoder) addEach(sources []source, pool wire.Pool) error {
	for i := range sources {
		prompt, err := e.prompt(&sources[i])
		if err != nil {
			return err
		}
		if len(prompt) == 0 {
			return sources[i].errorf("must not be empty")
		}
		if err := e.add(prompt, 0, pool); err != nil {
			return err
		}
	}
	return nil
}

func (e encoder) prompt(s *source) ([]int32, error) {
	if s.tokens != nil {
		if len(s.tokens) > e.fit.limit && !e.fit.truncates {
			return nil, e.fit.tooLong(s, strconv.Itoa(len(s.tokens)))
		}
		return slices.Clone(e.fit.cut(s.tokens, e.fit.limit)), nil
	}
	text, err := e.text(s, e.config.Embedder.Prompt)
	if err != nil {
		return nil, err
	}
	framing := &tokenizer.Framing{}
	if e.fit.hasSpecials {
		framing = e.config.Tokenizer.Framing()
	}
	if total := text.length + framing.Size(); total > e.fit.limit && !e.fit.truncates {
		return nil, e.fit.tooLong(s, strconv.Itoa(total))
	}
	room, err := e.fit.room(s, framing.Size())
	return framing.Wrap(e.fit.cut(text.ids, room)), err
}

// addPairs makes a prompt of each document with its query, or with the only query.
func (e encoder) addPairs(queries, documents []source, pool wire.Pool) (err error) {
	var query encoded
	for i := range documents {
		if i < len(queries) {
			if query, err = e.text(&queries[i], e.config.Embedder.Prompt); err != nil {
				return err
			}
		}
		prompt, pairStart, err := e.pair(query, &documents[i])
		if err != nil {
			return err
		}
		if len(prompt) == 0 {
			return documents[i].errorf("and its query must not both be empty")
		}
		if e.config.Model.TokenTypes < 2 {
			pairStart = 0
		}
		if err := e.add(prompt, pairStart, pool); err != nil {
			return err
		}
	}
	return nil
}

// pair cuts the longer text first, as transformers does.
func (e encoder) pair(query encoded, s *source) (prompt []int32, pairStart int, _ error) {
	document, err := e.text(s, "")
	if err != nil {
		return nil, 0, err
	}
	framing := e.config.Tokenizer.Framing().Pair
	if total := query.length + document.length + framing.Size(); total > e.fit.limit && !e.fit.truncates {
		return nil, 0, e.fit.tooLong(s, "with its query "+strconv.Itoa(total))
	}
	room, err := e.fit.room(s, framing.Size())
	if err != nil {
		return nil, 0, err
	}
	forQuery := min(query.length, room/2)
	if query.length > document.length {
		forQuery = room - min(document.length, room/2)
	}
	prompt, pairStart = framing.Wrap(e.fit.cut(query.ids, forQuery), e.fit.cut(document.ids, room-forQuery))
	return prompt, pairStart, nil
}

func (e encoder) text(s *source, prefix string) (encoded, error) {
	c := e.config
	if c.Tokenizer == nil {
		return encoded{}, s.errorf("needs a tokenizer, and this model has none; send token ids to /v1/embeddings")
	}
	if err := cmp.Or(e.ctx.Err(), e.checkStart(s)); err != nil {
		return encoded{}, err
	}
	ids, err := e.tokenize(prefix + s.text)
	if err != nil {
		return encoded{}, err
	}
	if s.most > 0 {
		ids = e.fit.cut(ids, s.most)
	}
	text := encoded{ids: slices.Clone(e.fit.cut(ids, e.fit.limit)), length: len(ids)}
	if i := slices.IndexFunc(text.ids, func(id int32) bool { return int(id) >= c.Model.Vocab }); i >= 0 {
		return text, s.errorf("has the token %q, which is in the tokenizer but not in the model", c.Tokenizer.Piece(text.ids[i]))
	}
	return text, nil
}

// checkStart refuses a huge text whose start alone is far too long, without tokenizing the rest.
func (e encoder) checkStart(s *source) error {
	const generousBytesPerToken = 24
	size := max(generousBytesPerToken*e.fit.limit, quickTextBytes/2)
	if e.fit.truncates || s.most > 0 || len(s.text) < 2*size {
		return nil
	}
	start, err := e.tokenize(s.text[:size])
	if err == nil && len(start) > 2*e.fit.limit {
		return e.fit.tooLong(s, "more than "+strconv.Itoa(2*e.fit.limit))
	}
	return err
}

func (e encoder) tokenize(text string) ([]int32, error) {
	t := e.config.Tokenizer
	if e.config.Embedder.Lowercase {
		text = tokenizer.Lowercase(text)
	}
	if len(text) > quickTextBytes {
		scratch := int64(t.MemoryToEncode(text))
		if err := e.x.Account.Reserve(scratch, "tokenizing its inputs"); err != nil {
			return nil, err
		}
		defer e.x.Account.Release(scratch)
	}
	return t.Encode(text, false), nil
}
