package generate

import (
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/lockstep/lockstep/coordinator/internal/api/reply"
	"github.com/lockstep/lockstep/coordinator/internal/grammar"
)

// shape is what a reply must be like. The zero value, with a format and tools, is that of a completion.
type shape struct {
	format *Constraint
	tools  *Tools

	calls *reply.CallFormat
	think *reply.ThinkFormat
	beginning
	// mayThink leaves room for thinking that the model opens.
	mayThink    bool
	budget      *int
	budgetField Field
}

// isWhole reports whether a grammar fixes the whole answer, rather than only the calls within free text.
func (s *shape) isWhole() bool { return s.tools.Choice == SomeTool || s.format != nil }

// holdsHeaders is for a budget in Harmony, where a model whose thinking is closed could just begin again.
func (s *shape) holdsHeaders() bool {
	return s.think == reply.Channels && s.budget != nil && !s.isPastThinking
}

// holdsCalls reports whether calls are held to a grammar.
func (s *shape) holdsCalls() bool {
	isStrict := slices.ContainsFunc(s.tools.Callable, func(t Tool) bool { return t.Arguments != nil })
	return s.tools.Choice == SomeTool || s.tools.Choice == MaybeTool && (isStrict || s.format != nil || s.holdsHeaders())
}

func (s *shape) holdsAnswer() bool { return s.format != nil || s.holdsCalls() || s.holdsHeaders() }

// join makes an answer's grammar from those of its content and its calls, either of which may be nil.
func (s *shape) join(content, calls *grammar.Grammar) *grammar.Grammar {
	switch {
	case s.think == reply.Channels:
		return s.harmonyAnswer(content, calls)
	case s.tools.Choice == SomeTool:
		return calls
	case calls == nil:
		return content
	case content != nil:
		return grammar.Alternatives(content, calls)
	case s.calls.Tag() != "":
		// Whatever starts like a call must be one.
		return grammar.Sequence(textWithout(strings.Join(s.calls.Tags(), " ")), optional(calls))
	case s.mayThink:
		return grammar.Alternatives(calls, pattern(`\s*(?:(?!`+regexp.QuoteMeta(s.think.Open)+`)[^{\s](?s:.*))?`))
	}
	return grammar.Alternatives(calls, pattern(`\s*(?:[^{\s](?s:.*))?`))
}

// afterThinking is what follows the tag that closes the thinking.
func (s *shape) afterThinking(answer *grammar.Grammar) *grammar.Grammar {
	if s.think == reply.Channels {
		return grammar.Sequence(grammar.Literal(reply.HarmonyStart), answer)
	}
	return grammar.Sequence(pattern(`[ \n]{0,2}`), answer)
}

// reply puts the thinking before an answer.
func (s *shape) reply(answer *grammar.Grammar) *grammar.Grammar {
	if !s.isThinking && !s.mayThink {
		return answer
	}
	thought := grammar.Sequence(textWithout(s.think.Close), grammar.Literal(s.think.Close), s.afterThinking(answer))
	// Free text and then calls is also how a reply reads that never closes its thinking.
	mayStayOpen := !s.isWhole() && s.calls.Tag() != "" && s.think != reply.Channels
	switch {
	case !s.isThinking:
		return grammar.Alternatives(answer, grammar.Sequence(grammar.Literal(s.think.Open), thought))
	case mayStayOpen:
		return grammar.Alternatives(answer, thought)
	}
	return thought
}

// start returns the state before the reply's first token. The answer is nil if it is free.
func (s *shape) start(v *grammar.Vocabulary, answer *grammar.Grammar) grammar.State {
	if answer != nil && (s.budget == nil || !s.isThinking && !s.mayThink) {
		return v.Start(s.reply(answer))
	}
	budget := grammar.Budget{Open: s.think.Open, Close: s.think.Close, IsOpen: s.isThinking, Tokens: *s.budget}
	if answer == nil {
		return v.StartThinking(nil, budget)
	}
	budget.Then = s.afterThinking(answer)
	return v.StartThinking(s.reply(answer), budget)
}

func optional(g *grammar.Grammar) *grammar.Grammar { return grammar.Repeat(g, 0, 1) }

// textWithout takes tags with spaces between them.
var textWithout = memoize(func(tags string) *grammar.Grammar { return grammar.TextWithout(strings.Fields(tags)...) })

var pattern = memoize(func(pattern string) *grammar.Grammar {
	g, err := grammar.Regex(pattern)
	if err != nil {
		panic(err)
	}
	return g
})

// memoize keeps every result, so its keys must come from the formats and never from a request.
func memoize[K comparable](build func(K) *grammar.Grammar) func(K) *grammar.Grammar {
	var mu sync.Mutex
	built := map[K]*grammar.Grammar{}
	return func(key K) *grammar.Grammar {
		mu.Lock()
		defer mu.Unlock()
		if built[key] == nil {
			built[key] = build(key)
		}
		return built[key]
	}
}
