package tokenizer

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
)

// Framing is the special tokens that a model wants around one text, and around the two texts of a pair.
type Framing struct {
	before, after []int32
	// Pair is nil if the tokenizer frames a pair in a way that PairFraming cannot describe.
	Pair *PairFraming
}

// Size counts the tokens that Wrap adds.
func (f *Framing) Size() int { return len(f.before) + len(f.after) }

// Wrap returns a text's tokens with the special ones around them, in new memory.
func (f *Framing) Wrap(ids []int32) []int32 { return slices.Concat(f.before, ids, f.after) }

// PairFraming is the special tokens around the two texts of a pair.
type PairFraming struct {
	before, between, after []int32
	// With hasTypes, the second text and all after it have the second token type, and so do the last typedBetween before it.
	hasTypes     bool
	typedBetween int
}

// Size counts the tokens that Wrap adds.
func (p *PairFraming) Size() int { return len(p.before) + len(p.between) + len(p.after) }

// Wrap returns a pair's tokens, and the position from which they have the second type. That is zero if none has.
func (p *PairFraming) Wrap(first, second []int32) (ids []int32, secondType int) {
	if p.hasTypes {
		secondType = len(p.before) + len(first) + len(p.between) - p.typedBetween
	}
	return slices.Concat(p.before, first, p.between, second, p.after), secondType
}

// bertFraming is [CLS] A [SEP], and [CLS] A [SEP] B [SEP].
func bertFraming(cls, sep int32) Framing {
	start, end := []int32{cls}, []int32{sep}
	return Framing{before: start, after: end, Pair: &PairFraming{before: start, between: end, after: end, hasTypes: true}}
}

// templateItem is a special token or one of the texts, in a TemplateProcessing stage.
type templateItem struct{ SpecialToken, Sequence *templatePiece }

type templatePiece struct {
	ID   string
	Type int `json:"type_id"`
}

// newFraming reads a post-processor, for a vocabulary of the given size.
func newFraming(postProcessor *stage, size int) (Framing, error) {
	f := Framing{Pair: &PairFraming{hasTypes: true}}
	stages := slices.DeleteFunc(postProcessor.flatten(), func(s *stage) bool { return s.Type == "ByteLevel" }) // it changes offsets only
	for _, s := range stages {
		outer, err := s.framing()
		if err != nil {
			return f, err
		}
		added := slices.Concat(outer.before, outer.after)
		if p := outer.Pair; p != nil {
			added = slices.Concat(added, p.before, p.between, p.after)
		}
		if i := slices.IndexFunc(added, func(id int32) bool { return id < 0 || int(id) >= size }); i >= 0 {
			return f, fmt.Errorf("post_processor adds the id %d, which is not in the vocabulary", added[i])
		}
		f = Framing{before: append(outer.before, f.before...), after: append(f.after, outer.after...), Pair: outer.Pair}
	}
	if len(stages) > 1 {
		f.Pair = nil
	}
	return f, nil
}

func (s *stage) framing() (Framing, error) {
	hasBoth := s.CLS != nil && s.SEP != nil
	switch {
	case s.Type == "BertProcessing" && hasBoth:
		return bertFraming(s.CLS.id, s.SEP.id), nil
	case s.Type == "RobertaProcessing" && hasBoth:
		f := bertFraming(s.CLS.id, s.SEP.id)
		f.Pair.between, f.Pair.hasTypes = []int32{s.SEP.id, s.SEP.id}, false
		return f, nil
	case s.Type == "TemplateProcessing":
		return s.templateFraming()
	}
	return Framing{}, unsupported("post_processor", s.Type)
}

func (s *stage) templateFraming() (f Framing, _ error) {
	side := &f.before
	for _, item := range s.Single {
		if item.SpecialToken == nil {
			side = &f.after
			continue
		}
		ids := s.SpecialTokens[item.SpecialToken.ID].IDs
		if len(ids) == 0 {
			return f, fmt.Errorf("post_processor adds %q, which is not in the vocabulary", item.SpecialToken.ID)
		}
		*side = append(*side, ids...)
	}
	f.Pair = s.pairFraming()
	return f, nil
}

// pairFraming returns nil unless the template has A before B, and changes the type at most once, between them.
func (s *stage) pairFraming() *PairFraming {
	p := &PairFraming{}
	sides, texts, kind := []*[]int32{&p.before, &p.between, &p.after}, "", 0
	for _, item := range s.Pair {
		piece := cmp.Or(item.SpecialToken, item.Sequence)
		if piece == nil || len(texts) > 2 || piece.Type != kind && (piece.Type != 1 || texts != "A") {
			return nil
		}
		kind = piece.Type
		if item.SpecialToken == nil {
			texts += piece.ID
			continue
		}
		ids := s.SpecialTokens[piece.ID].IDs
		*sides[len(texts)] = append(*sides[len(texts)], ids...)
		if texts == "A" && kind == 1 {
			p.typedBetween += len(ids)
		}
	}
	if texts != "AB" {
		return nil
	}
	p.hasTypes = kind == 1
	return p
}

// numberedToken is written as its text and its id, in a list.
type numberedToken struct{ id int32 }

func (n *numberedToken) UnmarshalJSON(data []byte) error {
	return json.Unmarshal(data, &[]any{new(string), &n.id})
}
