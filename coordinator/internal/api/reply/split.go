// Package reply turns a choice's text, as it is generated, into what a client sees. It first tells thinking from the
// answer, then ends the answer at a stop string, and then tells the answer's tool calls from its content.
package reply

import "cmp"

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

// output collects parts.
type output struct {
	parts []Part
	calls int
}

func (o *output) emit(kind Kind, text string) {
	if text == "" {
		return
	}
	o.parts = append(o.parts, Part{kind, text})
	if kind == Call {
		o.calls++
	}
}

// Syntax says what to look for in a reply. The zero value takes it all as content.
type Syntax struct {
	// Think is nil if the reply is all answer.
	Think *ThinkFormat
	// IsThinking says that the prompt has opened the thinking.
	IsThinking bool
	// ContinuesThought says that it has written some too, so white space that comes first is part of it.
	ContinuesThought bool
	// ShowsThinking passes Harmony's thinking on as content.
	ShowsThinking bool

	// Calls is nil if the reply has none.
	Calls *CallFormat
	// Tools has the functions by their names.
	Tools map[string]Signature
	// SingleCall ends the reply with its first call.
	SingleCall bool
	// BegunCall is the start of a call that the prompt has written.
	BegunCall string

	// Stops end the answer, and RawStops end the thinking too. Either may be nil.
	Stops, RawStops *Stops
}

// A thoughtReader sorts text into Reasoning and Content, which is all of the answer.
type thoughtReader interface {
	add(out *output, text string)
	flush(out *output, isComplete bool)
	phase() phase
	hasThought() bool
}

type phase uint8

const (
	undecided phase = iota
	thinking
	// inDoubt is thinking that may turn out to be a call.
	inDoubt
	answering
)

// Splitter sorts one choice's text into Parts. White space next to a tag belongs to the tag.
type Splitter struct {
	syntax     *Syntax
	rawStopper Stopper
	thoughts   thoughtReader
	sorted     output
	stopper    Stopper
	answer     answerReader

	// isBlank says that the reply may still think, and has had only white space. That goes through the stopper at once,
	// and waits in lead.
	isBlank bool
	hasLead bool
	lead    string

	// These are the stop strings that were met, in the answer and in the raw text.
	met, rawMet string
	// reasoned counts the tokens of thinking, of which doubted are the last ones that may be a call's.
	reasoned, doubted int
}

// NewSplitter starts a choice.
func NewSplitter(syntax *Syntax) *Splitter {
	s := &Splitter{syntax: syntax, rawStopper: syntax.RawStops.NewStopper(), stopper: syntax.Stops.NewStopper(), answer: newAnswerReader(syntax)}
	if syntax.Think == Channels {
		s.thoughts = newChannelReader(syntax)
	} else {
		s.thoughts = newTagReader(syntax)
		s.isBlank = s.thoughts.phase() == undecided
	}
	return s
}

// Add appends to parts all that is certain once a token's text has been added. Unless armed, no stop string counts.
func (s *Splitter) Add(parts []Part, token string, armed bool) []Part {
	before := s.thoughts.phase()
	parts = s.add(parts, token, armed)
	after := s.thoughts.phase()
	if before == thinking || before == inDoubt || after == thinking || after == inDoubt {
		s.reasoned++
	}
	s.doubted++
	if after != inDoubt {
		s.doubted = 0
	}
	return parts
}

func (s *Splitter) add(parts []Part, text string, armed bool) []Part {
	s.answer.out.parts = parts
	text, s.rawMet = s.rawStopper.Add(text, armed)
	if s.isBlank = s.isBlank && trim(text) == ""; s.isBlank {
		text, s.met = s.stopper.Add(text, armed)
		s.lead += text
		s.hasLead = true
	} else {
		s.thoughts.add(&s.sorted, text)
		s.dropLeadOfThinking()
		s.passOn(armed)
	}
	return s.answer.out.parts
}

// passOn hands the sorted answer through the stopper to its reader.
func (s *Splitter) passOn(armed bool) {
	for _, part := range s.sorted.parts {
		switch {
		case s.met != "":
		case part.Kind == Reasoning:
			s.answer.out.emit(Reasoning, part.Text)
		default:
			var text string
			text, s.met = s.stopper.Add(part.Text, armed)
			s.answer.add(s.lead + text)
			s.lead = ""
		}
	}
	s.sorted.parts = s.sorted.parts[:0]
}

// dropLeadOfThinking forgets the white space that came before the thinking.
func (s *Splitter) dropLeadOfThinking() {
	if s.hasLead && s.thoughts.hasThought() {
		s.hasLead = false
		s.lead = ""
		s.stopper = s.syntax.Stops.NewStopper()
	}
}

// Flush appends the last of the text, and what was held back. isComplete says that the model ended the reply itself.
// Otherwise the arguments of a call stay open, so that they do not pass for whole ones.
func (s *Splitter) Flush(parts []Part, last string, armed, isComplete bool) []Part {
	s.answer.out.parts = parts
	if !s.Ended() {
		s.add(parts, last, armed)
	}
	calls := s.Calls()
	s.thoughts.add(&s.sorted, s.rawStopper.Flush())
	s.thoughts.flush(&s.sorted, isComplete && !s.Ended())
	s.passOn(armed)
	s.answer.add(s.lead + s.stopper.Flush())
	s.lead = ""
	s.answer.flush(isComplete && s.Met() == "")
	if s.Calls() > calls {
		s.reasoned -= s.doubted
	}
	return s.answer.out.parts
}

// Calls is the number of tool calls begun.
func (s *Splitter) Calls() int { return s.answer.out.calls }

// Reasoned is the number of tokens of thinking, with those of its tags.
func (s *Splitter) Reasoned() int { return s.reasoned }

// Met is the stop string that has ended the reply, if any.
func (s *Splitter) Met() string { return cmp.Or(s.met, s.rawMet) }

// Ended reports whether the reply has met a stop string, or has completed the one call that it was allowed.
func (s *Splitter) Ended() bool { return s.Met() != "" || s.answer.state == ended }
