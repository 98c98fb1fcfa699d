package reply

import "strings"

// tagReader reads thinking that stands between two tags, at the start of a reply.
//
// A call in the thinking is only a thought, unless the model ends its reply without closing the thinking. So from the
// start of such a call, the text is held until one or the other happens.
type tagReader struct {
	syntax *Syntax
	state  phase
	pending
	// tags end the thinking, or may do so.
	tags     []string
	wasOpen  bool
	doubtful strings.Builder
}

func newTagReader(syntax *Syntax) *tagReader {
	r := &tagReader{syntax: syntax}
	if syntax.Think == nil {
		r.state = answering
		return r
	}
	r.tags = []string{syntax.Think.Close}
	if syntax.Calls != nil {
		r.tags = append(r.tags, syntax.Calls.Tags()...)
	}
	if syntax.IsThinking {
		r.open()
		r.trims = !syntax.ContinuesThought
	}
	return r
}

func (r *tagReader) phase() phase     { return r.state }
func (r *tagReader) hasThought() bool { return r.wasOpen }

func (r *tagReader) open() {
	r.state = thinking
	r.wasOpen = true
	r.trims = true
}

func (r *tagReader) add(out *output, text string) {
	r.unread += text
	for r.step(out) {
	}
}

// step consumes some unread text or changes the state. It returns false when it needs more text.
func (r *tagReader) step(out *output) bool {
	if !r.ready() {
		return false
	}
	switch r.state {
	case undecided:
		rest, _, result := cutTag(r.unread, r.syntax.Think.Open)
		r.unread = rest
		switch result {
		case advanced:
			r.open()
		case finished:
			r.state = answering
		}
		return result != needsMore
	case thinking:
		return r.readThinking(out)
	case inDoubt:
		return r.readDoubtful(out)
	}
	out.emit(Content, r.unread)
	r.unread = ""
	return false
}

func (r *tagReader) readThinking(out *output) bool {
	before, rest, tag := cutAtTag(r.unread, r.tags)
	out.emit(Reasoning, before)
	r.unread = rest
	if tag == "" {
		return false
	}
	_, after, _ := strings.Cut(rest, tag)
	if tag == r.syntax.Think.Close {
		r.close(after)
		return true
	}
	switch r.syntax.Calls.begins(tag, after) {
	case needsMore:
		return false
	case advanced:
		r.state = inDoubt
	case finished:
		out.emit(Reasoning, rest[:len(rest)-len(after)])
		r.unread = after
	}
	return true
}

func (r *tagReader) readDoubtful(out *output) bool {
	before, rest, tag := cutAtTag(r.unread, r.tags[:1])
	r.doubtful.WriteString(before)
	r.unread = rest
	if tag == "" {
		return false
	}
	out.emit(Reasoning, r.doubtful.String())
	r.doubtful.Reset()
	_, after, _ := strings.Cut(rest, tag)
	r.close(after)
	return true
}

func (r *tagReader) close(rest string) {
	r.unread = rest
	r.state = answering
	r.trims = true
}

func (r *tagReader) flush(out *output, isComplete bool) {
	text := r.doubtful.String() + r.unread
	r.doubtful.Reset()
	r.unread = ""
	if r.state == thinking || r.state == inDoubt && (!isComplete || !hasCall(r.syntax, text)) {
		out.emit(Reasoning, text)
	} else {
		out.emit(Content, text)
	}
}

func hasCall(syntax *Syntax, text string) bool {
	trial := newAnswerReader(syntax)
	trial.add(text)
	trial.flush(true)
	return trial.out.calls > 0
}

// begins says whether the text after a tag starts as a call does. The outcome is finished if it does not.
func (f *CallFormat) begins(tag, text string) outcome {
	starts := []string{"{", "["}
	switch {
	case tag == f.Function.Start, f.Style == Named && f.BeforeName == "":
		return advanced
	case f.Style == Elements:
		starts = []string{f.Function.Start}
	case f.Style == Named:
		starts = trimAll(f.BeforeName, f.Open)
	}
	_, _, result := cutTag(text, starts...)
	return result
}
