package reply

import (
	"encoding/json"
	"regexp"
	"strings"
)

type expectation uint8

const (
	aValue expectation = iota
	aName
	aColon
	aComma
)

// repairer turns one object, as a model writes it, into JSON while it is written. Valid JSON stays as it is. Arguments
// are streamed and cannot be taken back, so it mends whatever else comes: names without quotes, other quotes, Python's
// words, line breaks and bad escapes in strings, and commas or brackets that are missing or to spare.
type repairer struct {
	// repaired is the JSON that has not been taken.
	repaired []byte
	// isAtEnd says that no more text will come.
	isAtEnd bool

	mark, closeTag string
	// closers has a bracket for each array or object that is open.
	closers []byte
	expects expectation
	// comma is held with the white space after it, until something follows.
	comma []byte

	// At most one of these is being read.
	text *stringScanner
	word []byte
}

func newRepairer(format *CallFormat) repairer {
	return repairer{mark: format.StringMark, closeTag: trim(format.Close)}
}

func (r *repairer) depth() int { return len(r.closers) }

func (r *repairer) inObject() bool { return r.depth() > 0 && r.closers[r.depth()-1] == '}' }

func (r *repairer) write(text string) { r.repaired = append(r.repaired, text...) }

func (r *repairer) take() string {
	text := string(r.repaired)
	r.repaired = r.repaired[:0]
	return text
}

// step reads the start of a text that is not empty. The outcome is finished if a tag comes where JSON should.
func (r *repairer) step(text string) (rest string, result outcome) {
	switch b := text[0]; {
	case r.text != nil:
		return r.readString(text)
	case r.word != nil:
		return r.readWord(text), advanced
	case isSpace(b) && r.comma != nil:
		r.comma = append(r.comma, b)
	case isSpace(b), b == ':' && r.expects == aColon:
		r.repaired = append(r.repaired, b)
		if b == ':' {
			r.expects = aValue
		}
	case b == ',':
		r.readComma()
	case b == ']' && r.inObject():
	case b == '}' && !r.inObject():
		r.close()
		return text, advanced
	case b == '}' || b == ']':
		r.close()
	default:
		return r.begin(text)
	}
	return text[1:], advanced
}

func (r *repairer) readComma() {
	if r.completeMember(); r.expects == aComma {
		r.comma = []byte{','}
		r.expectEntry()
	}
}

func (r *repairer) expectEntry() {
	r.expects = aValue
	if r.inObject() {
		r.expects = aName
	}
}

// completeMember gives a value to a name that lacks one.
func (r *repairer) completeMember() {
	if r.expects == aColon {
		r.write(":")
	} else if r.expects != aValue || !r.inObject() {
		return
	}
	r.write("null")
	r.expects = aComma
}

func (r *repairer) close() {
	r.completeMember()
	r.comma = nil
	r.repaired = append(r.repaired, r.closers[r.depth()-1])
	r.closers = r.closers[:r.depth()-1]
	r.expects = aComma
}

// begin starts a name or a value.
func (r *repairer) begin(text string) (rest string, result outcome) {
	first := text[:1]
	switch {
	case r.mark != "" && strings.HasPrefix(text, r.mark):
		first = r.mark
	case r.mark != "" && strings.HasPrefix(r.mark, text) && !r.isAtEnd:
		return text, needsMore
	case first == "<" || first == "`":
		return text, finished
	}
	r.punctuate()
	switch first {
	case "{", "[":
		if r.expects == aName {
			r.write(`"":`)
		}
		r.write(first)
		r.closers = append(r.closers, map[string]byte{"{": '}', "[": ']'}[first])
		r.expectEntry()
	case `"`, "'", r.mark:
		r.write(`"`)
		r.text = &stringScanner{end: first, isRaw: first == r.mark}
	default:
		r.word = []byte(first)
	}
	return text[len(first):], advanced
}

// punctuate writes the comma or colon that must come before a name or a value.
func (r *repairer) punctuate() {
	switch r.expects {
	case aComma:
		r.comma = []byte{','}
		r.expectEntry()
	case aColon:
		r.write(":")
		r.expects = aValue
	}
	r.repaired = append(r.repaired, r.comma...)
	r.comma = nil
}

// endScalar follows a name, a string or a word.
func (r *repairer) endScalar() {
	if r.expects == aName {
		r.expects = aColon
	} else {
		r.expects = aComma
	}
	r.text = nil
	r.word = nil
}

func (r *repairer) readString(text string) (rest string, result outcome) {
	piece, rest, result := r.text.read(text, r.isAtEnd, r.followsString)
	r.write(piece)
	if result == finished {
		r.endScalar()
		return rest, advanced
	}
	return rest, result
}

// followsString says whether the text after a quote shows that the quote ended its string. The outcome is finished if
// it did not, as with one that the model forgot to escape.
func (r *repairer) followsString(text string) outcome {
	const mostSpace = 256
	if r.expects == aName || len(text) >= mostSpace && trim(strings.Replace(text[:mostSpace], ",", "", 1)) == "" {
		return advanced
	}
	followers := trimAll("}", "]", ",", r.closeTag)
	if text != "" && isSpace(text[0]) {
		followers = append(followers, r.text.end, "`")
	}
	rest, follower, result := cutTag(text, followers...)
	if follower == "," && r.inObject() {
		if _, _, result = cutTag(rest, trimAll(`"`, "'", "}", r.mark, r.closeTag)...); result == finished {
			result = beginsBareName(rest)
		}
	}
	if result == needsMore && r.isAtEnd {
		return advanced
	}
	return result
}

var bareName = regexp.MustCompile(`^\s*\w{1,64}(:|$)`)

func beginsBareName(text string) outcome {
	switch name := bareName.FindString(text); {
	case name == "":
		return finished
	case strings.HasSuffix(name, ":"):
		return advanced
	}
	return needsMore
}

func (r *repairer) readWord(text string) (rest string) {
	b := text[0]
	isLast := strings.IndexByte(",}]<\n", b) >= 0 || b == ':' && r.expects == aName
	// A quote after a number begins the next name.
	if isLast || b == '"' && len(r.word) < maxNameBytes && json.Valid(r.word) {
		r.endWord()
		return text
	}
	r.word = append(r.word, b)
	return text[1:]
}

func (r *repairer) endWord() {
	word := strings.TrimRight(string(r.word), space)
	if r.expects == aName {
		r.write(`"` + escape(word) + `"`)
	} else {
		r.write(anyType.toJSON(word))
	}
	r.repaired = append(r.repaired, r.word[len(word):]...)
	r.endScalar()
}

// closeTo ends all that is open below a depth.
func (r *repairer) closeTo(depth int) {
	if r.text != nil {
		r.write(`"`)
		r.endScalar()
	} else if r.word != nil {
		r.endWord()
	}
	for r.depth() > depth {
		r.close()
	}
}

// cutShort writes what was held back, as it is.
func (r *repairer) cutShort() {
	r.repaired = append(append(r.repaired, r.comma...), r.word...)
}
