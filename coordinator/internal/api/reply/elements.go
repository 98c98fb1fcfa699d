package reply

import "strings"

// maxNameBytes bounds the text that is held back while it may be a name in a tag.
const maxNameBytes = 1024

// elementScanner turns one call that is written as elements into a name and JSON arguments.
type elementScanner struct {
	syntax *Syntax
	out    *output
	// isBare says that the call began with its function's tag, which has been read. Only a tool's name makes that a call.
	isBare bool

	announced bool
	signature Signature
	arguments int
	// value is nil between parameters.
	value *valueScanner
}

func (e *elementScanner) source() string { return "" }

func (e *elementScanner) read(text string) (rest string, isFinished bool) {
	result := advanced
	for result == advanced {
		switch {
		case !e.announced:
			text, result = e.readFunction(text)
		case e.value == nil:
			text, result = e.readParameter(text)
		default:
			text, result = e.readValue(text)
		}
	}
	return text, result == finished
}

func (e *elementScanner) readFunction(text string) (string, outcome) {
	function := e.syntax.Calls.Function
	cut := function.cutStart
	if e.isBare {
		cut = function.cutName
	}
	name, rest, result := cut(text)
	if result != advanced {
		return text, result
	}
	if _, isTool := e.syntax.Tools[name]; e.isBare && !isTool {
		return text, finished
	}
	e.announced = true
	e.signature = e.syntax.Tools[name]
	e.out.emit(Call, name)
	e.out.emit(Arguments, "{")
	return rest, advanced
}

// readParameter ends the call at anything that is no parameter, since a model may forget the function's end.
func (e *elementScanner) readParameter(text string) (string, outcome) {
	format := e.syntax.Calls
	text = strings.TrimLeft(text, space)
	name, rest, result := format.Parameter.cutStart(text)
	if result == advanced {
		if e.arguments > 0 {
			e.out.emit(Arguments, ", ")
		}
		e.arguments++
		e.out.emit(Arguments, `"`+escape(name)+`": `)
		e.value = &valueScanner{end: format.Parameter.End, types: e.signature.typesOf(name)}
		return rest, advanced
	}
	rest, hasEnd := strings.CutPrefix(text, format.Function.End)
	if result == needsMore || !hasEnd && strings.HasPrefix(format.Function.End, text) {
		return text, needsMore
	}
	e.out.emit(Arguments, "}")
	return rest, finished
}

func (e *elementScanner) readValue(text string) (string, outcome) {
	arguments, rest, isWhole := e.value.read(text)
	e.out.emit(Arguments, arguments)
	if !isWhole {
		return rest, needsMore
	}
	e.value = nil
	return rest, advanced
}

func (e *elementScanner) flush(text string, isComplete bool) (rest string) {
	if !e.announced {
		return text
	}
	if e.value != nil {
		e.out.emit(Arguments, e.value.flush(text, isComplete))
	}
	if isComplete {
		e.out.emit(Arguments, "}")
	}
	return ""
}

// cutStart reads the element's start tag, after any white space. The outcome is finished if text cannot become one.
func (e Element) cutStart(text string) (name, rest string, result outcome) {
	text = strings.TrimLeft(text, space)
	rest, hasStart := strings.CutPrefix(text, e.Start)
	if !hasStart {
		if strings.HasPrefix(e.Start, text) {
			return "", "", needsMore
		}
		return "", "", finished
	}
	return e.cutName(rest)
}

func (e Element) cutName(text string) (name, rest string, result outcome) {
	name, rest, hasEnd := strings.Cut(text, e.NameEnd)
	switch {
	case len(name) > maxNameBytes || strings.ContainsAny(name, "<\n") || hasEnd && name == "":
		return "", "", finished
	case !hasEnd:
		return "", "", needsMore
	}
	return name, rest, advanced
}

// CanName reports whether a name is read back from the element's start tag.
func (e Element) CanName(name string) bool {
	read, _, result := e.cutStart(e.Start + name + e.NameEnd)
	return result == advanced && read == name
}
