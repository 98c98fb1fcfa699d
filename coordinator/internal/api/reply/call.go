package reply

import (
	"regexp"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/lockstep/lockstep/coordinator/internal/api/field"
)

// callHead is a call up to the brace that opens its arguments. A call that starts so is streamed;
// one in another order is held until it is whole.
var callHead = regexp.MustCompile(
	`^\s*\{\s*(?:"type"\s*:\s*"function"\s*,\s*)?"name"\s*:\s*("(?:[^"\\]|\\.)+")\s*,\s*"(?:arguments|parameters)"\s*:\s*\{$`)

// callScanner follows the JSON object of one call.
type callScanner struct {
	opening string // the tag before it, which is content after all if this is no call
	held    []byte // the object so far, until the call is announced

	depth             int
	inString, escaped bool

	nested      bool // the first inner object, which decides on streaming, has been seen
	announced   bool
	inArguments bool
}

func (c *callScanner) source() string { return c.opening + string(c.held) }

// scan takes one byte and returns the change in depth.
func (c *callScanner) scan(b byte) (change int) {
	switch {
	case c.escaped:
		c.escaped = false
	case c.inString:
		c.escaped, c.inString = b == '\\', b != '"'
	case b == '"':
		c.inString = true
	case b == '{' || b == '[':
		change = 1
	case b == '}' || b == ']':
		change = -1
	}
	c.depth += change
	return change
}

// readCall passes the arguments on exactly as the model wrote them.
func (s *Splitter) readCall() bool {
	c, text := &s.call, s.unread
	from := 0 // where the arguments start in text, while c.inArguments
	for i := range len(text) {
		b := text[i]
		if s.interrupts(b) {
			if c.inArguments {
				s.emit(Arguments, text[from:i])
			}
			s.endCall(text[i:])
			return true
		}
		if !c.announced {
			c.held = append(c.held, b)
		}
		switch change := c.scan(b); {
		case change > 0 && c.depth == 2 && !c.nested:
			c.nested = true
			if head := callHead.FindSubmatch(c.held); head != nil && s.announce(gjson.ParseBytes(head[1]).Str) {
				c.inArguments, from = true, i
			}
		case change < 0 && c.depth == 1 && c.inArguments:
			c.inArguments = false
			s.emit(Arguments, text[from:i+1])
		case change < 0 && c.depth == 0:
			s.endCall(text[i+1:])
			return true
		}
	}
	if c.inArguments {
		s.emit(Arguments, text[from:])
	}
	s.unread = ""
	return false
}

// interrupts reports whether a byte cannot be part of the call: it is no object at all, or a tag comes before its end.
func (s *Splitter) interrupts(b byte) bool {
	if s.call.depth == 0 {
		return b != '{' && strings.IndexByte(space, b) < 0
	}
	return b == '<' && !s.call.inString
}

func (s *Splitter) announce(name string) bool {
	if _, isTool := s.syntax.Tools[name]; name == "" || !isTool && !s.syntax.Calls.HasTags() {
		return false
	}
	s.call.announced = true
	s.calls++
	s.emit(Call, name)
	return true
}

func (s *Splitter) endCall(rest string) {
	s.unread = rest
	if !s.call.announced {
		s.announceWhole(string(s.call.held))
	}
	s.leaveCall(s.call.announced)
}

func (s *Splitter) announceWhole(object string) {
	if !field.IsObject(object) {
		return
	}
	call := gjson.Parse(object)
	given := call.Get("arguments")
	if !given.Exists() {
		given = call.Get("parameters")
	}
	arguments := given.String() // an object as written, or the text of a string that holds one
	if arguments == "" && (given.Exists() || s.syntax.Calls.HasTags()) {
		arguments = "{}"
	}
	if field.IsObject(arguments) && s.announce(call.Get("name").Str) {
		s.emit(Arguments, arguments)
	}
}
