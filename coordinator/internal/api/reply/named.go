package reply

import "strings"

// namedScanner reads a call that is a name and then an object of arguments.
type namedScanner struct {
	syntax    *Syntax
	out       *output
	json      repairer
	announced bool
}

func (c *namedScanner) source() string { return "" }

func (c *namedScanner) read(text string) (rest string, isFinished bool) {
	if !c.announced {
		brace := strings.IndexByte(text[:min(len(text), maxNameBytes)], '{')
		if brace < 0 {
			return text, len(text) >= maxNameBytes
		}
		if !c.announce(text[:brace]) {
			return text, true
		}
		text = text[brace:]
	}
	for result := advanced; text != "" && result == advanced && !isFinished; {
		text, result = c.json.step(text)
		isFinished = result == finished || c.json.depth() == 0
	}
	if isFinished {
		c.json.closeTo(0)
	}
	c.out.emit(Arguments, c.json.take())
	return text, isFinished
}

// announce takes a name with a space in it only if it is a tool's, since other such text is more likely a sentence.
func (c *namedScanner) announce(head string) bool {
	name := c.syntax.Calls.nameIn(head)
	if _, isTool := c.syntax.Tools[name]; name == "" || !isTool && strings.Contains(name, " ") {
		return false
	}
	c.announced = true
	c.out.emit(Call, name)
	return true
}

func (c *namedScanner) flush(text string, isComplete bool) (rest string) {
	if !c.announced {
		return text
	}
	c.json.isAtEnd = true
	rest, isFinished := c.read(text)
	if !isFinished && isComplete {
		c.json.closeTo(0)
	} else if !isFinished {
		c.json.cutShort()
	}
	c.out.emit(Arguments, c.json.take())
	return rest
}

// nameIn reads the text between a Named call's tag and its arguments. It returns nothing if that is no name.
func (f *CallFormat) nameIn(head string) string {
	head = trim(head)
	if f.Start != "" {
		head = strings.TrimPrefix(head, f.Open)
	}
	head, ok := strings.CutPrefix(head, f.BeforeName)
	head = strings.TrimSuffix(head, trim(f.AfterName))
	if f.IDTag != "" {
		head, _, _ = strings.Cut(head, f.IDTag)
	}
	if head = trim(head); !ok || strings.ContainsAny(head, "<>[\n") {
		return ""
	}
	return head
}
