package reply

import "strings"

// A callReader reads one call, from after its tag. It emits the name once it is sure that this is a call.
type callReader interface {
	// read consumes what it can of the text, and reports whether the call, or what only began like one, is over.
	read(text string) (rest string, isFinished bool)
	// flush is given the end of the reply, and returns what it has not consumed.
	flush(text string, isComplete bool) (rest string)
	// source is the text that it has consumed, if that turned out to be no call.
	source() string
}

type answerState uint8

const (
	// betweenCalls is where a call may start without a tag, and where the last one's closing tags come.
	betweenCalls answerState = iota
	inContent
	// afterTag is where a list of calls may open.
	afterTag
	inCall
	ended
)

// answerReader tells the calls in an answer from its content.
type answerReader struct {
	syntax *Syntax
	out    *output
	state  answerState
	pending
	tags []string

	// opening is the tag before the current call, which is content after all if no call follows.
	opening string
	inList  bool
	call    callReader
	// earlierCalls counts those before the current one.
	earlierCalls int
}

func newAnswerReader(syntax *Syntax) answerReader {
	r := answerReader{syntax: syntax, out: new(output), pending: pending{unread: syntax.BegunCall}, state: inContent}
	if syntax.Calls != nil {
		r.tags = syntax.Calls.Tags()
		if r.tags == nil {
			r.state = betweenCalls
		}
	}
	return r
}

func (r *answerReader) add(text string) {
	r.unread += text
	for r.step() {
	}
}

// step consumes some unread text or changes the state. It returns false when it needs more text.
func (r *answerReader) step() bool {
	if !r.ready() {
		return false
	}
	switch r.state {
	case betweenCalls:
		return r.readBetweenCalls()
	case inContent:
		return r.readContent()
	case afterTag:
		return r.readAfterTag()
	case inCall:
		return r.readCall()
	}
	r.unread = ""
	return false
}

// fillers has the texts that are dropped between calls.
func (r *answerReader) fillers() []string {
	switch {
	case r.out.calls == 0:
		return trimAll(r.syntax.Calls.Lead)
	case r.inList:
		return append(r.syntax.Calls.trailers(), ",", "]")
	}
	return r.syntax.Calls.trailers()
}

func (r *answerReader) readBetweenCalls() bool {
	rest, filler, result := cutTag(r.unread, r.fillers()...)
	next := strings.TrimLeft(r.unread, space)
	switch {
	case result == advanced:
		r.unread = rest
		r.trims = true
		r.inList = r.inList && filler == ","
	case result == needsMore || next == "":
		return false
	case next[0] == '{' && (r.inList || r.tags == nil):
		r.opening = ""
		r.beginCall()
	default:
		r.state = inContent
	}
	return true
}

func (r *answerReader) readContent() bool {
	if r.tags == nil {
		r.out.emit(Content, r.unread)
		r.unread = ""
		return false
	}
	before, rest, tag := cutAtTag(r.unread, r.tags)
	r.out.emit(Content, before)
	r.unread = rest
	if tag == "" {
		return false
	}
	_, r.unread, _ = strings.Cut(rest, tag)
	r.opening = rest[:len(rest)-len(r.unread)]
	r.inList = false
	r.state = afterTag
	return true
}

// readAfterTag takes a list in any format of objects, since models write one whether their template does or not.
func (r *answerReader) readAfterTag() bool {
	if r.syntax.Calls.Style == Object {
		rest, _, result := cutTag(r.unread, "[")
		if result == needsMore {
			return false
		}
		r.opening += r.unread[:len(r.unread)-len(rest)]
		r.unread = rest
		r.inList = result == advanced
	}
	r.beginCall()
	return true
}

func (r *answerReader) beginCall() {
	r.state = inCall
	r.earlierCalls = r.out.calls
	switch r.syntax.Calls.Style {
	case Object:
		r.call = &objectScanner{syntax: r.syntax, out: r.out, json: newRepairer(r.syntax.Calls)}
	case Elements:
		r.call = &elementScanner{syntax: r.syntax, out: r.out, isBare: strings.HasSuffix(r.opening, r.syntax.Calls.Function.Start)}
	case Named:
		r.call = &namedScanner{syntax: r.syntax, out: r.out, json: newRepairer(r.syntax.Calls)}
	}
}

func (r *answerReader) readCall() (isFinished bool) {
	if r.unread, isFinished = r.call.read(r.unread); isFinished {
		r.leaveCall()
	}
	return isFinished
}

// leaveCall goes on after a call, or after text that only began like one.
func (r *answerReader) leaveCall() {
	switch {
	case r.out.calls == r.earlierCalls:
		r.out.emit(Content, r.opening+r.call.source())
		r.state = inContent
	case r.syntax.SingleCall:
		r.state = ended
	default:
		r.state = betweenCalls
		r.trims = true
	}
}

func (r *answerReader) flush(isComplete bool) {
	if r.state == inCall {
		r.unread = r.call.flush(r.unread, isComplete)
		r.leaveCall()
		r.add("")
	}
	switch r.state {
	case inCall:
		r.flush(isComplete)
	case afterTag:
		r.out.emit(Content, r.opening+r.unread)
	case betweenCalls:
		if r.out.calls == 0 {
			r.out.emit(Content, r.unread)
		}
	default:
		r.out.emit(Content, r.unread)
	}
	r.unread = ""
	r.opening = ""
}

// UnfinishedCall returns the end of an answer from the tag of a call that is still open. It is empty if none is.
func UnfinishedCall(syntax *Syntax, answer string) string {
	start := 0
	for _, tag := range trimAll(syntax.Calls.Start, syntax.Calls.Open) {
		start = max(start, strings.LastIndex(answer, tag))
	}
	trial := newAnswerReader(syntax)
	if trial.add(answer[start:]); trial.state == inCall || trial.state == afterTag {
		return answer[start:]
	}
	return ""
}
