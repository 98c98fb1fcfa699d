package sched

import (
	"slices"

	"github.com/lockstep/lockstep/coordinator/internal/pages"
	"github.com/lockstep/lockstep/internal/arch"
)

// Prompt is the tokens that a request's choices share, with the keys of their pages. It never changes.
type Prompt struct {
	tokens []int32
	// keys[0] is the root, and keys[i+1] is the key of full page i.
	keys []pages.Key
}

// NewPrompt hashes a prompt's pages. That takes time in proportion to its length, so it is not for the step loop.
func NewPrompt(tokens []int32, root pages.Key) *Prompt {
	keys := make([]pages.Key, 1+len(tokens)/arch.PageTokens)
	keys[0] = root
	for page := range len(keys) - 1 {
		keys[page+1] = pages.Next(keys[page], tokens[page*arch.PageTokens:][:arch.PageTokens])
	}
	return &Prompt{tokens: tokens, keys: keys}
}

// text is a shared prompt followed by one sequence's own response.
type text struct {
	prompt   *Prompt
	response []int32
	// laterKeys are those of the pages after the prompt's full ones, as far as they have been needed.
	laterKeys []pages.Key
}

func (t *text) len() int { return len(t.prompt.tokens) + len(t.response) }

// span is a range of a text. Its tokens stay valid while the text grows.
type span struct{ inPrompt, inResponse []int32 }

func (t *text) span(from, to int) span {
	n := len(t.prompt.tokens)
	return span{t.prompt.tokens[min(from, n):min(to, n)], t.response[max(from, n)-n : max(to, n)-n]}
}

// join copies the tokens only if the span has both parts.
func (r span) join() []int32 {
	switch {
	case len(r.inResponse) == 0:
		return r.inPrompt
	case len(r.inPrompt) == 0:
		return r.inResponse
	}
	return slices.Concat(r.inPrompt, r.inResponse)
}

// key is that of a full page, or the root for page -1.
func (t *text) key(page int) pages.Key {
	promptPages := len(t.prompt.keys) - 1
	if page < promptPages {
		return t.prompt.keys[page+1]
	}
	for next := promptPages + len(t.laterKeys); next <= page; next++ {
		tokens := t.span(next*arch.PageTokens, (next+1)*arch.PageTokens).join()
		t.laterKeys = append(t.laterKeys, pages.Next(t.key(next-1), tokens))
	}
	return t.laterKeys[page-promptPages]
}

// keys lists those of a range of full pages. The caller must not change them.
func (t *text) keys(from, to int) []pages.Key {
	if to < len(t.prompt.keys) {
		return t.prompt.keys[from+1 : to+1]
	}
	keys := make([]pages.Key, to-from)
	for i := range keys {
		keys[i] = t.key(from + i)
	}
	return keys
}
