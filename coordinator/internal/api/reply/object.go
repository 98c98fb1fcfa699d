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

// The arguments of a call are an object within its own.
const argumentsDepth = 2

// objectScanner reads a call that is a JSON object.
type objectScanner struct {
	syntax *Syntax
	out    *output
	json   repairer
	// written is the text as the model wrote it, until the call is announced.
	written strings.Builder

	// hasNested says that the first inner object, which decides on streaming, has been seen.
	hasNested   bool
	announced   bool
	inArguments bool
}

func (c *objectScanner) source() string { return c.written.String() }

func (c *objectScanner) read(text string) (rest string, isFinished bool) {
	rest, isFinished = c.scan(text)
	if isFinished {
		c.finish()
	}
	c.passOn()
	return rest, isFinished
}

func (c *objectScanner) flush(text string, isComplete bool) (rest string) {
	c.json.isAtEnd = true
	rest, isFinished := c.scan(text)
	if isFinished || isComplete {
		c.finish()
	} else {
		c.json.cutShort()
	}
	c.passOn()
	return rest
}

func (c *objectScanner) scan(text string) (rest string, isFinished bool) {
	for text != "" {
		before := c.json.depth()
		if before == 0 && text[0] != '{' && !isSpace(text[0]) {
			return text, true
		}
		rest, result := c.json.step(text)
		if !c.announced {
			c.written.WriteString(text[:len(text)-len(rest)])
		}
		text = rest
		switch depth := c.json.depth(); {
		case result != advanced || depth == 0 && before > 0:
			return text, result != needsMore
		case depth == argumentsDepth && !c.hasNested:
			c.hasNested = true
			c.announceHead()
		case depth < argumentsDepth && c.inArguments:
			c.passOn()
			c.inArguments = false
		}
	}
	return "", false
}

func (c *objectScanner) passOn() {
	if c.inArguments {
		c.out.emit(Arguments, c.json.take())
	}
}

func (c *objectScanner) announceHead() {
	if head := callHead.FindSubmatch(c.json.repaired); head != nil && c.announce(gjson.ParseBytes(head[1]).Str) {
		c.inArguments = true
		c.json.repaired = append(c.json.repaired[:0], '{')
	}
}

func (c *objectScanner) announce(name string) bool {
	if _, isTool := c.syntax.Tools[name]; name == "" || !isTool && c.syntax.Calls.Tag() == "" {
		return false
	}
	c.announced = true
	c.out.emit(Call, name)
	return true
}

func (c *objectScanner) finish() {
	if c.announced {
		c.json.closeTo(argumentsDepth - 1)
		return
	}
	c.json.closeTo(0)
	object := c.json.take()
	if !field.IsObject(object) {
		return
	}
	call := gjson.Parse(object)
	given := call.Get("arguments")
	if !given.Exists() {
		given = call.Get("parameters")
	}
	// This is an object as it was written, or the text of a string that holds one.
	arguments := given.String()
	if arguments == "" && (given.Exists() || c.syntax.Calls.Tag() != "") {
		arguments = "{}"
	}
	if field.IsObject(arguments) && c.announce(call.Get("name").Str) {
		c.out.emit(Arguments, arguments)
	}
}
