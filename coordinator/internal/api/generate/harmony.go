package generate

import (
	"github.com/lockstep/lockstep/coordinator/internal/api/reply"
	"github.com/lockstep/lockstep/coordinator/internal/grammar"
)

const (
	finalChannel      = reply.HarmonyChannel + "final"
	finalHeader       = finalChannel + reply.HarmonyMessage
	commentaryChannel = reply.HarmonyChannel + "commentary"
)

// headerEnd is the type of a message's content, which a model may leave out, and the mark before that content.
func headerEnd() *grammar.Grammar {
	return grammar.Sequence(pattern(`(?:(?: ?<\|constrain\|>| )(?:json|JSON))?`), grammar.Literal(reply.HarmonyMessage))
}

// harmonyCall matches one call, with which a turn ends. Its recipient stands before or after its channel.
func harmonyCall(tools []Tool, arguments []*grammar.Grammar) *grammar.Grammar {
	var afterChannel, beforeChannel []*grammar.Grammar
	for i, t := range tools {
		rest := grammar.Sequence(headerEnd(), arguments[i])
		afterChannel = append(afterChannel, grammar.Sequence(grammar.Literal(t.Name), rest))
		beforeChannel = append(beforeChannel, grammar.Sequence(grammar.Literal(t.Name+commentaryChannel), rest))
	}
	return grammar.Alternatives(
		grammar.Sequence(grammar.Literal(commentaryChannel+" "+reply.HarmonyRecipient), grammar.Alternatives(afterChannel...)),
		grammar.Sequence(grammar.Literal(" "+reply.HarmonyRecipient), grammar.Alternatives(beforeChannel...)))
}

// harmonyAnswer matches the messages that follow the thinking.
func (s *shape) harmonyAnswer(content, calls *grammar.Grammar) *grammar.Grammar {
	text := textWithout(reply.HarmonyEnd)
	nextMessage := grammar.Literal(reply.HarmonyEnd + reply.HarmonyStart)
	if content == nil {
		content = text
	}
	var options []*grammar.Grammar
	switch {
	case s.tools.Choice == SomeTool:
	case s.isPastThinking:
		// The prompt ends within the final message.
		options = append(options, content)
	default:
		options = append(options, grammar.Sequence(grammar.Literal(finalChannel), headerEnd(), content))
	}
	switch {
	case calls == nil:
	case s.isPastThinking:
		options = append(options, grammar.Sequence(nextMessage, calls))
	case s.isWhole():
		options = append(options, calls)
	default:
		preamble := grammar.Sequence(grammar.Literal(commentaryChannel+reply.HarmonyMessage), text, nextMessage)
		options = append(options, grammar.Sequence(optional(preamble), calls))
	}
	return grammar.Alternatives(options...)
}
