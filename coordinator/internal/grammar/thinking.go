package grammar

import "strings"

// Budget limits the tokens that a reply thinks for.
type Budget struct {
	// Open starts thinking if it starts the reply, and Close ends it.
	Open, Close string
	// IsOpen says that the prompt has opened it.
	IsOpen bool
	Tokens int
	// Then is what follows a Close that was forced. It is nil for any tokens.
	Then *Grammar
}

// anything is the state of a reply that no grammar holds. It takes every token, even one that is not text.
var anything = &node{nullable: true, hash: mix(leafNode, 3, 0)}

// thought is how far a reply has come in its thinking. A reply that is past it, or has no budget, has none.
type thought struct {
	budget *Budget
	isOpen bool
	// tail is the end of the text, as far as it is the start of the next tag.
	tail string
	left int
}

// StartThinking is Start for a reply whose thinking is closed for it once the budget is spent. Until then it takes
// what g takes, or any token if g is nil. The grammar must take Close anywhere in the thinking.
func (v *Vocabulary) StartThinking(g *Grammar, budget Budget) State {
	s := v.state(anything, footprint{})
	if g != nil {
		s = v.Start(g)
	}
	s.at.thought = &thought{budget: &budget, isOpen: budget.IsOpen, left: budget.Tokens}
	s.at.start = &start{grammar: g, budget: &budget}
	return s
}

func (t *thought) isSpent() bool { return t != nil && t.isOpen && t.left <= 0 }

// after returns nil once the reply has closed its thinking, or has begun without any.
func (t thought) after(text string) *thought {
	t.tail += text
	if !t.isOpen {
		t.tail = strings.TrimLeft(t.tail, " \t\r\n")
		if strings.HasPrefix(t.tail, t.budget.Open) {
			t.isOpen = true
			t.tail = t.tail[len(t.budget.Open):]
		} else if !strings.HasPrefix(t.budget.Open, t.tail) {
			return nil
		}
		if !t.isOpen {
			return &t
		}
		if strings.TrimSpace(t.tail) == "" {
			t.tail = ""
			return &t
		}
	}
	if strings.Contains(t.tail, t.budget.Close) {
		return nil
	}
	for !strings.HasPrefix(t.budget.Close, t.tail) {
		t.tail = t.tail[1:]
	}
	t.left--
	return &t
}

// closing spells what remains of Close. A tag that has a token of its own is always given as that token.
func (v *Vocabulary) closing(t *thought) (tokens []int32) {
	text := []byte(t.budget.Close)
	if token, _ := v.longestToken(text); token != noToken && len(v.texts[token]) == len(text) {
		return []int32{token}
	}
	for text = text[len(t.tail):]; len(text) > 0; {
		token, _ := v.longestToken(text)
		if token == noToken {
			// A vocabulary that cannot spell the tag can only end the reply.
			return append(tokens, v.eos[0])
		}
		tokens = append(tokens, token)
		text = text[len(v.texts[token]):]
	}
	return tokens
}

// closingMask allows only the next token of Close.
func (s State) closingMask() []byte {
	v := s.at.vocabulary
	mask := make([]byte, len(v.allTokens))
	allow(mask, v.closing(s.at.thought)[0])
	return mask
}

// nextClosing is Next for a state whose budget is spent.
func (s State) nextClosing(token int32) (State, bool) {
	v := s.at.vocabulary
	if token != v.closing(s.at.thought)[0] {
		return s, false
	}
	rest := anything
	if then := s.at.thought.budget.Then; then != nil {
		rest = then.root
	}
	next := v.state(rest, footprint{grammarWork: s.at.memory.grammarWork})
	next.at.thought = s.at.thought.after(v.texts[token])
	return next, true
}
