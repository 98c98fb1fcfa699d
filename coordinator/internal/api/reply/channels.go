package reply

import (
	"regexp"
	"strings"
)

// channelReader reads Harmony, in which a reply is several messages. Each has a header that says whether it is
// thinking, an answer or a call.
type channelReader struct {
	syntax *Syntax
	unread string
	// state is undecided within a header.
	state phase
	// hasText says which kinds have had text, and needsBreak that the next text is another message's.
	hasText    map[Kind]bool
	needsBreak bool
	isCall     bool
}

var (
	messageEnds = []string{HarmonyEnd, HarmonyCall, HarmonyReturn}
	recipient   = regexp.MustCompile(`to=([^\s<]+)`)
	lastChannel = regexp.MustCompile(`(?s).*<\|channel\|>\s*(\w+)`)
)

func newChannelReader(syntax *Syntax) *channelReader {
	r := &channelReader{syntax: syntax, hasText: map[Kind]bool{}}
	if syntax.IsThinking {
		r.state = thinking
	}
	return r
}

func (r *channelReader) phase() phase     { return r.state }
func (r *channelReader) hasThought() bool { return r.hasText[Reasoning] }

func (r *channelReader) add(out *output, text string) {
	r.unread += text
	for more := true; more && r.unread != ""; {
		if r.state == undecided {
			more = r.readHeader(out)
		} else {
			more = r.readBody(out)
		}
	}
}

// readHeader takes text that is no header for an answer.
func (r *channelReader) readHeader(out *output) bool {
	_, _, result := cutTag(r.unread, "<|", "to=")
	header, body, isWhole := strings.Cut(r.unread[:min(len(r.unread), maxNameBytes)], HarmonyMessage)
	if result != finished && !isWhole && len(r.unread) < maxNameBytes {
		return false
	}
	r.state = answering
	r.isCall = false
	if result != finished && isWhole {
		r.unread = body + r.unread[min(len(r.unread), maxNameBytes):]
		r.begin(out, header)
	}
	r.needsBreak = !r.isCall
	return true
}

func (r *channelReader) begin(out *output, header string) {
	to, channel := submatch(recipient, header), submatch(lastChannel, header)
	name, isFunction := strings.CutPrefix(to, "functions.")
	_, isTool := r.syntax.Tools[name]
	switch {
	case r.syntax.Calls != nil && (isFunction || isTool):
		r.isCall = true
		out.emit(Content, Harmony.Open+name+Harmony.AfterName)
	case channel == "analysis", channel != "final" && to != "" && to != "assistant":
		// A message to a tool that the client did not offer is part of the thinking.
		r.state = thinking
	}
}

func submatch(re *regexp.Regexp, text string) string {
	if match := re.FindStringSubmatch(text); match != nil {
		return match[1]
	}
	return ""
}

func (r *channelReader) readBody(out *output) bool {
	at, tag := findTag(r.unread, messageEnds)
	r.emit(out, r.unread[:at])
	r.unread = r.unread[at+len(tag):]
	if tag != "" {
		r.state = undecided
	}
	return tag != ""
}

func (r *channelReader) emit(out *output, text string) {
	kind := Content
	if r.state == thinking && !r.syntax.ShowsThinking {
		kind = Reasoning
	}
	if text == "" {
		return
	}
	if r.needsBreak && r.hasText[kind] {
		text = "\n\n" + text
	}
	r.needsBreak = false
	r.hasText[kind] = r.hasText[kind] || !r.isCall
	out.emit(kind, text)
}

// flush drops a header that was cut short.
func (r *channelReader) flush(out *output, _ bool) {
	if _, _, result := cutTag(r.unread, "<|", "to="); r.state != undecided || result != advanced {
		r.emit(out, r.unread)
	}
	r.unread = ""
}
