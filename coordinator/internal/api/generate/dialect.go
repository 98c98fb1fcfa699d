package generate

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/lockstep/lockstep/coordinator/internal/api/reply"
)

// The roles.
const (
	system    = "system"
	developer = "developer"
	user      = "user"
	assistant = "assistant"
	tool      = "tool"
)

// dialect is what a model writes, and what must be done to a conversation for its template to take all of it.
type dialect struct {
	calls *reply.CallFormat
	think *reply.ThinkFormat
	// thinks says that the model is known to think.
	thinks bool

	// If the template has no such role, a developer speaks as the system.
	hasDeveloper bool
	// isNative says that the template writes tools in the format of calls, as far as it writes them at all.
	isNative bool
	needs    needs
}

// needs is a set of the changes that a template needs. Each leaves a conversation as it is unless that has the shape
// which the template would refuse, or from which it would drop text.
type needs uint32

const (
	// These are for the tools.
	toolList needs = 1 << iota
	completeTools
	toolsInSystem
	describedTools

	// These are for calls and their results.
	spelledCalls
	spelledResults
	argumentsAsText
	argumentsAsObject
	shortIDs
	namedResults
	singleCalls
	textBeforeCalls
	textInAnswer
	textAsThought
	turnAfterResults

	// These are for turns.
	noEmptyTurns
	oneSystem
	noSystem
	noSystemBeforeResults
	alternation
	userFirst

	// These put a role's text in a list of parts.
	systemParts
	userParts
	assistantParts
	toolParts
)

var partsByRole = map[string]needs{system: systemParts, developer: systemParts, user: userParts, assistant: assistantParts, tool: toolParts}

// dialectOf has what a template's source shows. The rest is found by trying it.
func dialectOf(source, toolCallParser, reasoningParser string) dialect {
	d := dialect{hasDeveloper: strings.Contains(source, `'developer'`) || strings.Contains(source, `"developer"`)}
	d.calls, d.isNative = callFormatOf(source, toolCallParser)
	d.think, d.thinks = thinkFormatOf(source, reasoningParser, d.calls)
	switch {
	case !d.isNative:
		d.needs = describedTools | spelledCalls | spelledResults
	case !strings.Contains(source, "tool_calls"), d.calls == reply.DeepSeek:
		// DeepSeek's templates leave out the end of a lone call, and the start of any in a later turn.
		d.needs = spelledCalls
	}
	return d
}

func (d *dialect) has(n needs) bool { return d.needs&n != 0 }

// templateMessage is a Message as a template is given it.
type templateMessage struct {
	Role string `json:"role"`
	// Content is a string or a list of parts.
	Content    any    `json:"content"`
	Name       string `json:"name,omitempty"`
	Reasoning  string `json:"reasoning_content,omitempty"`
	Calls      []Call `json:"tool_calls,omitempty"`
	ToolCallID string `json:"tool_call_id,omitempty"`
	Tools      string `json:"tools,omitempty"`
}

type textPart struct {
	Type string `json:"type"`
	Text string `json:"text"`
}

// translate returns the messages and tools as the template needs them. With tool_choice none it gets no tools.
func (d *dialect) translate(c *Conversation) (shown []templateMessage, tools json.RawMessage) {
	definitions := d.definitions(&c.Tools)
	messages := d.fit(c, definitions)
	shown = make([]templateMessage, len(messages))
	for i, m := range messages {
		shown[i] = templateMessage{Role: m.Role, Content: m.Content, Name: m.Name, Reasoning: m.Reasoning, Calls: m.Calls, ToolCallID: m.ToolCallID}
		if d.has(partsByRole[m.Role]) {
			shown[i].Content = []textPart{{"text", m.Content}}
		}
	}
	switch {
	case definitions == nil || d.has(describedTools):
		if d.has(toolList) {
			tools = json.RawMessage("[]")
		}
	case d.has(toolsInSystem):
		shown[0].Tools = functionsOf(definitions)
	default:
		tools = json.RawMessage("[" + strings.Join(definitions, ",") + "]")
	}
	return shown, tools
}

func (d *dialect) definitions(tools *Tools) (definitions []string) {
	if tools.Choice == NoTool {
		return nil
	}
	for _, t := range tools.All {
		if d.has(completeTools) {
			t.Definition = completeDefinition(t.Definition)
		}
		definitions = append(definitions, t.Definition)
	}
	return definitions
}

// fit makes the changes in an order in which none undoes another.
func (d *dialect) fit(c *Conversation, definitions []string) []Message {
	messages := slices.Clone(c.Messages)
	for i := range messages {
		messages[i].Calls = slices.Clone(messages[i].Calls)
		if messages[i].Role == developer && !d.hasDeveloper {
			messages[i].Role = system
		}
	}
	if d.calls == reply.Llama {
		messages = splitCalls(messages)
	}
	for _, change := range []struct {
		need  needs
		apply func([]Message) []Message
	}{
		{argumentsAsObject, wrapBrokenArguments}, {shortIDs, shortenIDs}, {namedResults, nameResults},
		{textAsThought, joinTextToThought}, {textBeforeCalls, separateTextFromCalls}, {singleCalls, pairCallsWithResults},
		{spelledCalls, func(messages []Message) []Message { return spellOutCalls(messages, d.calls) }},
		{spelledResults, spellOutResults}, {argumentsAsText, quoteArguments},
		{noEmptyTurns, func(messages []Message) []Message { return dropEmptyTurns(messages, c.ContinuesFinalMessage) }},
		{oneSystem, mergeSystems},
		{describedTools, func(messages []Message) []Message { return describeTools(messages, definitions, d.calls) }},
		{toolsInSystem, func(messages []Message) []Message { return ensureSystem(messages, definitions != nil) }},
		{noSystem, foldSystem}, {noSystemBeforeResults, foldSystemUnlessUserIsLast},
		{alternation, mergeTurns}, {turnAfterResults, answerResults}, {textInAnswer, moveTextToAnswer}, {userFirst, openWithUser},
	} {
		if d.has(change.need) && len(messages) > 0 {
			messages = change.apply(messages)
		}
	}
	return messages
}
