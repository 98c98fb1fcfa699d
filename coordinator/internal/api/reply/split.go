// Package reply turns a choice's text, as it is generated, into what a client sees: it ends the text at
// a stop string, and tells reasoning and tool calls from content.
package reply

import "strings"

// The tags that models write.
const (
	ThinkOpen  = "<think>"
	ThinkClose = "</think>"
	CallOpen   = "<tool_call>"
	CallClose  = "</tool_call>"
)

const space = " \t\r\n"

// Kind says what a Part holds.
type Kind uint8

// The kinds. Arguments continue the latest Call.
const (
	Content Kind = iota
	Reasoning
	Call // the text is the function's name
	Arguments
)

// Part is a piece of a reply.
type Part struct {
	Kind Kind
	Text string
}

// Syntax says what to look for in a reply. The zero value takes it all as content.
type Syntax struct {
	MayThink   bool                 // the reply may open with <think>
	Thinking   bool                 // the prompt has opened it already
	Calls      *CallFormat          // nil if the reply has no calls
	Tools      map[string]Signature // by name
	SingleCall bool                 // the reply ends with its first call
}

type state uint8

const (
	atStart state = iota
	inReasoning
	beforeContent // where a call may start, or the last one's closing tag may come
	inContent
	inCall
	inElements
	ended
)

// Splitter sorts one choice's text into Parts. White space next to a tag belongs to the tag.
type Splitter struct {
	syntax   *Syntax
	state    state
	unread   string // held until it is clear what it is
	trim     bool   // white space that comes next follows a tag
	call     callScanner
	elements elementScanner
	calls    int
	parts    []Part
}

// NewSplitter starts a choice.
func NewSplitter(syntax *Syntax) Splitter {
	s := Splitter{syntax: syntax, state: beforeContent}
	if syntax.Thinking {
		s.state, s.trim = inReasoning, true
	} else if syntax.MayThink {
		s.state = atStart
	}
	return s
}

// Add appends to parts all that is certain once text has been added.
func (s *Splitter) Add(parts []Part, text string) []Part {
	s.parts = parts
	s.unread += text
	for s.unread != "" && s.step() {
	}
	return s.parts
}

// Flush appends what was held back, once the text has ended.
func (s *Splitter) Flush(parts []Part) []Part {
	s.parts = parts
	switch {
	case s.state == inReasoning:
		s.emit(Reasoning, s.unread)
	case s.state == inCall && !s.call.announced:
		s.emit(Content, s.call.source())
	case s.state == inElements && !s.elements.announced:
		s.emit(Content, s.call.opening+s.unread)
	case s.state == inElements:
		s.emit(Arguments, s.elements.flush(s.unread))
	case s.state == beforeContent && s.calls > 0 && strings.HasPrefix(s.syntax.Calls.Close, s.unread):
	default:
		s.emit(Content, s.unread)
	}
	s.unread = ""
	return s.parts
}

// Calls is the number of tool calls begun.
func (s *Splitter) Calls() int { return s.calls }

// Thinking reports whether the text so far ends within reasoning.
func (s *Splitter) Thinking() bool { return s.state == inReasoning }

// Ended reports whether the one call that was allowed is complete.
func (s *Splitter) Ended() bool { return s.state == ended }

// step consumes some unread text or changes the state. It returns false when it needs more text.
func (s *Splitter) step() bool {
	if s.trim {
		if s.unread = strings.TrimLeft(s.unread, space); s.unread == "" {
			return false
		}
		s.trim = false
	}
	switch s.state {
	case atStart:
		return s.readStart()
	case inReasoning:
		return s.readReasoning()
	case beforeContent:
		return s.readBeforeContent()
	case inContent:
		return s.readContent()
	case inCall:
		return s.readCall()
	case inElements:
		return s.readElements()
	default:
		s.unread = ""
		return false
	}
}

func (s *Splitter) readStart() bool {
	next := strings.TrimLeft(s.unread, space)
	if rest, ok := strings.CutPrefix(next, ThinkOpen); ok {
		s.state, s.unread, s.trim = inReasoning, rest, true
		return true
	}
	if strings.HasPrefix(ThinkOpen, next) {
		return false
	}
	s.state = beforeContent
	return true
}

func (s *Splitter) readReasoning() bool {
	_, found := s.readUntil(ThinkClose, Reasoning)
	if found {
		s.state, s.trim = beforeContent, true
	}
	return found
}

func (s *Splitter) readBeforeContent() bool {
	format := s.syntax.Calls
	if format == nil || format.HasTags() && format.filler(s.calls) == "" {
		s.state = inContent
		return true
	}
	filler := format.filler(s.calls)
	next := strings.TrimLeft(s.unread, space)
	if rest, ok := strings.CutPrefix(next, filler); ok && filler != "" {
		s.unread, s.trim = rest, true
		return true
	}
	if strings.HasPrefix(filler, next) {
		return false
	}
	s.state = inContent
	if !format.HasTags() && next[0] == '{' {
		s.beginCall("")
	}
	return true
}

func (s *Splitter) readContent() bool {
	if s.syntax.Calls == nil || !s.syntax.Calls.HasTags() {
		s.emit(Content, s.unread)
		s.unread = ""
		return false
	}
	opening, found := s.readUntil(s.syntax.Calls.Open, Content)
	if found {
		s.beginCall(opening)
	}
	return found
}

func (s *Splitter) beginCall(opening string) {
	s.call = callScanner{opening: opening}
	s.state = inCall
	if !s.syntax.Calls.IsJSON() {
		s.elements = elementScanner{syntax: s.syntax}
		s.state = inElements
	}
}

func (s *Splitter) readElements() bool {
	wasAnnounced := s.elements.announced
	parts, rest, isFinished := s.elements.read(s.unread)
	s.parts = append(s.parts, parts...)
	s.unread = rest
	if s.elements.announced && !wasAnnounced {
		s.calls++
	}
	if isFinished {
		s.leaveCall(s.elements.announced)
	}
	return isFinished
}

// leaveCall goes on after a call, or after text that only began like one.
func (s *Splitter) leaveCall(wasCall bool) {
	switch {
	case !wasCall:
		s.emit(Content, s.call.source())
		s.state = inContent
	case s.syntax.SingleCall:
		s.state = ended
	default:
		s.state, s.trim = beforeContent, true
	}
}

// readUntil emits the text before a tag, and returns the tag with the white space that led to it.
// Without the tag, it holds back whatever may yet become those.
func (s *Splitter) readUntil(tag string, kind Kind) (taken string, found bool) {
	end := strings.Index(s.unread, tag)
	if found = end >= 0; !found {
		end = strings.LastIndexByte(s.unread, tag[0])
		if end < 0 || !strings.HasPrefix(tag, s.unread[end:]) {
			end = len(s.unread)
		}
	}
	text := strings.TrimRight(s.unread[:end], space)
	s.emit(kind, text)
	if !found {
		s.unread = s.unread[len(text):]
		return "", false
	}
	taken, s.unread = s.unread[len(text):end+len(tag)], s.unread[end+len(tag):]
	return taken, true
}

func (s *Splitter) emit(kind Kind, text string) {
	if text != "" {
		s.parts = append(s.parts, Part{kind, text})
	}
}
