package reply

import "strings"

// CallFormat describes how a model writes tool calls. A Splitter reads calls by it, and a grammar is built from it.
type CallFormat struct {
	// Open and Close surround each call, on lines of their own, anywhere in a reply. If they are empty, calls come
	// only at the reply's start, and only a tool's name tells one from other JSON.
	Open, Close string
	// Lead may come before the first call. It is read, but never asked for.
	Lead string
	// Separator comes between two calls.
	Separator string

	// If ArgumentsKey is set, a call is a JSON object with the members "name" and this one.
	ArgumentsKey string
	// Otherwise it is a Function element that holds a Parameter element for each argument.
	Function, Parameter Element
}

// Element is written as Start, a name, NameEnd, the content and End. The content has lines of its own.
type Element struct{ Start, NameEnd, End string }

// The formats. Qwen's models up to Qwen3 write Hermes, and later ones QwenXML.
var (
	Hermes  = &CallFormat{Open: CallOpen, Close: CallClose, Separator: "\n", ArgumentsKey: "arguments"}
	Llama   = &CallFormat{Lead: "<|python_tag|>", Separator: "; ", ArgumentsKey: "parameters"}
	QwenXML = &CallFormat{
		Open: CallOpen, Close: CallClose, Separator: "\n",
		Function:  Element{"<function=", ">", "</function>"},
		Parameter: Element{"<parameter=", ">", "</parameter>"},
	}
)

// IsJSON reports whether a call is a JSON object, rather than elements.
func (f *CallFormat) IsJSON() bool { return f.ArgumentsKey != "" }

// HasTags reports whether calls stand between Open and Close.
func (f *CallFormat) HasTags() bool { return f.Open != "" }

// Frame returns the text around the arguments of a call, as a template writes it. The name comes with its JSON spelling.
func (f *CallFormat) Frame(name, quotedName string) (before, after string) {
	if f.IsJSON() {
		before = `{"name": ` + quotedName + `, "` + f.ArgumentsKey + `": `
		after = "}"
	} else {
		before = f.Function.Start + name + f.Function.NameEnd + "\n"
		after = f.Function.End
	}
	if f.HasTags() {
		return f.Open + "\n" + before, after + "\n" + f.Close
	}
	return before, after
}

// filler returns the text that is dropped if it comes next, after a number of calls.
func (f *CallFormat) filler(calls int) string {
	switch {
	case calls == 0:
		return f.Lead
	case f.HasTags():
		return f.Close
	}
	return strings.Trim(f.Separator, space)
}
