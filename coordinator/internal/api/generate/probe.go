package generate

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
)

// A probe finds out whether a template has a need. It has if the first sample comes out better with the change, and
// no other comes out worse. Each letter of a sample is a message:
//
//	s, d, u, a  the system, a developer, the user, the assistant
//	e           the assistant, with no text
//	c, 2        a call, two calls
//	t, h        a call after text, and after text and thinking
//	b, l        a call with broken arguments, and with a long id
//	r, n        a result, and one with no name and an unknown id
//
// A sample has a tool if it starts with +, and one with no description or parameters if it starts with -.
type probe struct {
	need    needs
	samples []string
}

// Each sample needs no change but its own and those of the probes before it.
var probes = []probe{
	{toolList, []string{"u"}}, {userParts, []string{"u"}}, {assistantParts, []string{"uau"}}, {systemParts, []string{"su"}},
	{noSystem, []string{"su"}}, {toolsInSystem, []string{"+u"}}, {describedTools, []string{"+u"}}, {completeTools, []string{"-u"}},
	{argumentsAsText, []string{"+ucr"}}, {toolParts, []string{"+ucr"}}, {spelledResults, []string{"+ucr"}},
	{namedResults, []string{"+ucn"}}, {shortIDs, []string{"+ulr"}}, {argumentsAsObject, []string{"+ubr"}},
	{singleCalls, []string{"+u2rr"}}, {textBeforeCalls, []string{"+utr", "+utrau"}}, {textInAnswer, []string{"+utr"}}, {textAsThought, []string{"+uhr"}},
	{noSystemBeforeResults, []string{"+sucr"}}, {alternation, []string{"uuaau"}}, {turnAfterResults, []string{"+ucru"}},
	{oneSystem, []string{"sdu"}}, {oneSystem, []string{"suasu"}}, {userFirst, []string{"sau"}}, {noEmptyTurns, []string{"ueu"}},
}

const failed = -1

// probeNeeds adds to what a template's source shows. Templates state what they take only in code, so it renders samples.
func probeNeeds(r renderer) needs {
	for _, p := range probes {
		if p.need == assistantParts && r.score("u") == failed {
			// A template that fails for this may be costly, and no change would help it.
			break
		}
		if !r.dialect.has(p.need) && p.helps(r) {
			r.dialect.needs |= p.need
		}
	}
	return r.dialect.needs
}

func (p probe) helps(r renderer) bool {
	changed := r
	changed.dialect.needs |= p.need
	for i, sample := range p.samples {
		before := r.score(sample)
		if _, texts := sampleConversation(sample); i == 0 && before == len(texts) {
			return false
		}
		if after := changed.score(sample); after < before || i == 0 && after == before {
			return false
		}
	}
	return true
}

// score counts the texts of a sample that reach the prompt.
func (r *renderer) score(sample string) (found int) {
	c, texts := sampleConversation(sample)
	input, err := r.inputOf(c)
	if err != nil {
		return failed
	}
	prompt, err := r.template.Render(context.Background(), input)
	if err != nil {
		return failed
	}
	for _, text := range texts {
		if strings.Contains(prompt, text) {
			found++
		}
	}
	return found
}

// sampler gives each text of a sample its own words.
type sampler struct {
	texts []string
	// unanswered has the calls that have no result yet.
	unanswered []Call
}

const sampleTool = "sample_tool"

func sampleConversation(sample string) (c *Conversation, texts []string) {
	var s sampler
	c = &Conversation{AddsGenerationPrompt: true}
	for _, letter := range sample {
		switch letter {
		case '+':
			c.Tools = sampleTools(`,"description":"` + s.text() + `","parameters":{"type":"object","properties":{"key":{"type":"string","description":"A key"}}}`)
		case '-':
			c.Tools = sampleTools("")
		default:
			c.Messages = append(c.Messages, s.message(letter))
		}
	}
	return c, s.texts
}

func sampleTools(members string) Tools {
	return Tools{Choice: MaybeTool, All: []Tool{{Name: sampleTool, Definition: `{"type":"function","function":{"name":"` + sampleTool + `"` + members + "}}"}}}
}

func (s *sampler) text() string {
	s.texts = append(s.texts, fmt.Sprintf("sample%dtext", len(s.texts)))
	return s.texts[len(s.texts)-1]
}

func (s *sampler) message(letter rune) Message {
	if role := map[rune]string{'s': system, 'd': developer, 'u': user, 'a': assistant}[letter]; role != "" {
		return Message{Role: role, Content: s.text()}
	}
	m := Message{Role: assistant}
	switch letter {
	case 'e':
		return m
	case 'n':
		return Message{Role: tool, Content: s.text(), ToolCallID: "unknownID"}
	case 'r':
		m = Message{Role: tool, Content: s.text(), Name: sampleTool, ToolCallID: s.unanswered[0].ID}
		s.unanswered = s.unanswered[1:]
		return m
	case '2':
		m.Calls = []Call{s.call('c')}
	case 'h':
		m.Reasoning = "A thought"
		m.Content = s.text()
	case 't':
		m.Content = s.text()
	}
	m.Calls = append(m.Calls, s.call(letter))
	return m
}

func (s *sampler) call(letter rune) Call {
	call := Call{ID: fmt.Sprintf("call%05d", len(s.texts)), Type: "function"}
	call.Function.Name = sampleTool
	call.Function.Arguments = json.RawMessage(`{"key":"` + s.text() + `"}`)
	switch letter {
	case 'l':
		call.ID = "call_0123456789abcdef"
	case 'b':
		call.Function.Arguments = json.RawMessage(quote(string(call.Function.Arguments[1:])))
	}
	s.unanswered = append(s.unanswered, call)
	return call
}
