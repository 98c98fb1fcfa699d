package grammar

import (
	"slices"
	"sync/atomic"
)

// State is how far a text has come in a grammar. It is an immutable value, safe for concurrent use: trying a draft
// token on it leaves it as it was. States come from Start and Next; the zero State is not one.
type State struct{ at *position }

type position struct {
	vocabulary *Vocabulary
	rest       *node
	memory     footprint
	thought    *thought
	mask       atomic.Pointer[cachedMask] // kept here too, since the shared cache may drop it at any time
	start      *start                     // nil once a token has been taken
}

// Start returns the state before any text.
func (v *Vocabulary) Start(g *Grammar) State {
	s := v.state(g.root, footprint{grammarWork: g.work})
	s.at.start = &start{grammar: g}
	return s
}

func (v *Vocabulary) state(rest *node, memory footprint) State {
	return State{&position{vocabulary: v, rest: rest, memory: memory}}
}

// Mask returns the tokens that may come next, as sample.Row.Allowed has them. The caller must not change it.
// It is never empty. It has the end-of-sequence tokens where the text is complete, and also where the grammar
// demands a byte that the vocabulary cannot spell.
func (s State) Mask() []byte { return s.tryMask(nil) }

// tryMask returns nil if the allowance runs out. A mask that has been computed before costs nothing.
func (s State) tryMask(allowance *Allowance) []byte {
	switch {
	case s.at.thought.isSpent():
		allowance.spend(maskCopyWork)
		return s.closingMask()
	case s.at.rest == anything:
		return s.at.vocabulary.allTokens
	}
	if bits, ok := s.cachedMask(); ok {
		return bits
	}
	if !allowance.covers(maskCopyWork) {
		return nil
	}
	if bits := s.at.vocabulary.computeMask(s.at.rest, allowance); bits != nil {
		return s.keep(bits)
	}
	return nil
}

func (s State) keep(bits []byte) []byte {
	computed := &cachedMask{s.at.rest.hash, bits}
	s.at.mask.Store(computed)
	s.slot().Store(computed)
	return bits
}

func (s State) cachedMask() ([]byte, bool) {
	if own := s.at.mask.Load(); own != nil {
		return own.bits, true
	}
	shared := s.slot().Load()
	if shared == nil || shared.hash != s.at.rest.hash {
		return nil, false
	}
	s.at.mask.Store(shared)
	return shared.bits, true
}

func (s State) slot() *atomic.Pointer[cachedMask] {
	masks := s.at.vocabulary.masks
	return &masks[s.at.rest.hash%uint64(len(masks))]
}

// Next returns the state after a token, or s and false if the grammar forbids it. It takes every token of Mask.
// After an end-of-sequence token, only those may follow.
func (s State) Next(token int32) (State, bool) {
	next, allowed, _ := s.tryNext(token, nil)
	return next, allowed
}

// tryNext does not know, and does not allow, if the allowance runs out.
func (s State) tryNext(token int32, allowance *Allowance) (_ State, allowed, known bool) {
	v := s.at.vocabulary
	if !allowance.covers(tokenWork) {
		return s, false, false
	}
	allowance.spend(tokenWork)
	if token < 0 || int(token) >= len(v.texts) {
		return s, false, true
	}
	if s.at.thought.isSpent() {
		next, allowed := s.nextClosing(token)
		return next, allowed, true
	}
	next, allowed, known := s.nextInGrammar(token, allowance)
	if allowed && s.at.thought != nil {
		next = v.state(next.at.rest, next.at.memory)
		next.at.thought = s.at.thought.after(v.texts[token])
	}
	return next, allowed, known
}

func (s State) nextInGrammar(token int32, allowance *Allowance) (_ State, allowed, known bool) {
	v := s.at.vocabulary
	if s.at.rest == anything {
		return s, true, true
	}
	if slices.Contains(v.eos, token) {
		mayEnd, known := s.mayEnd(token, allowance)
		if !known {
			return s, false, false
		}
		if mayEnd {
			return v.state(empty, footprint{grammarWork: s.at.memory.grammarWork}), true, true
		}
	}
	if v.texts[token] == "" {
		return s, false, true
	}
	return s.afterText(v.texts[token], allowance)
}

// After returns the state after a text that the prompt has written, or false if the grammar forbids it.
// The work grows with the text, and a budget does not count it.
func (s State) After(text string) (State, bool) {
	next, allowed, _ := s.afterText(text, nil)
	if next.at != s.at && s.at.start != nil {
		next.at.start = s.at.start.after(text)
	}
	return next, allowed
}

func (s State) afterText(text string, allowance *Allowance) (_ State, allowed, known bool) {
	v := s.at.vocabulary
	d := allowance.deriver()
	rest := d.steps(s.at.rest, text)
	allowance.spend(d.work * derivativeWork)
	switch {
	case d.gaveUp():
		return s, false, false
	case rest == nothing:
		return s, false, true
	case rest.hash == s.at.rest.hash:
		return s, true, true
	}
	memory, known := s.at.memory.after(d.made, rest, allowance)
	if !known {
		return s, false, false
	}
	return v.state(rest, memory), true, true
}

func (s State) mayEnd(eos int32, allowance *Allowance) (may, known bool) {
	if s.at.rest.nullable {
		return true, true
	}
	for b := range s.at.rest.first.all {
		if s.at.vocabulary.singles.has(b) {
			return false, true
		}
	}
	mask := s.tryMask(allowance)
	return mask != nil && mask[eos>>3]&(1<<(eos&7)) != 0, mask != nil
}

const maxForcedBytes = 128

// forcedTokens spells the text that must come next, longest token first. Next takes them all, but the model may spell
// that text otherwise, so they are a draft. The last token is left out if it could run on into text that is free.
func (s State) forcedTokens(allowance *Allowance) (tokens []int32) {
	v := s.at.vocabulary
	if s.at.thought.isSpent() {
		return v.closing(s.at.thought)
	}
	text, rest := s.forced(allowance)
	for len(text) > 0 {
		token, whole := v.longestToken(text)
		if token == noToken || whole != noNode && v.continues(whole, rest.first) {
			break
		}
		tokens, text = append(tokens, token), text[len(v.texts[token]):]
	}
	return tokens
}

// forced returns the start of what must come next, and what may follow it. It may begin or end inside a character.
func (s State) forced(allowance *Allowance) (forced []byte, rest *node) {
	d := allowance.deriver()
	defer func() { allowance.spend(d.work * derivativeWork) }()
	for rest = s.at.rest; !rest.nullable && len(forced) < maxForcedBytes && d.work < maxMaskWork/100; {
		var only byte
		count := 0
		for only = range rest.first.all {
			if count++; count > 1 {
				break
			}
		}
		if count != 1 {
			break
		}
		next := d.step(rest, only)
		if d.gaveUp() {
			break
		}
		forced, rest = append(forced, only), next
	}
	return forced, rest
}
