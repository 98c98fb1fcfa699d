package reply

import (
	"cmp"
	"strings"
)

// CallFormat describes how a model writes tool calls. A Splitter reads calls by it, and a grammar is built from it.
// Its texts are as a template writes them, and the white space at their ends is optional when they are read.
type CallFormat struct {
	Style Style
	// Start and End surround a run of calls, and Open and Close each call. A call may come anywhere in an answer.
	// With neither Start nor Open, calls come only at its start, and only a tool's name tells one from other JSON.
	Start, End  string
	Open, Close string
	// IsList puts a run of calls in square brackets.
	IsList bool
	// Separator comes between two calls.
	Separator string
	// Lead may come before the first call. It is read, but never asked for.
	Lead string

	// ArgumentsKey is for the Object style.
	ArgumentsKey string
	// Function holds a Parameter for each argument, in the Elements style.
	Function, Parameter Element
	// These are for the Named style. The arguments follow AfterName.
	BeforeName, AfterName, AfterArguments string

	// IDTag introduces an id that the model may give a call, after the name or, in an Object, after the arguments.
	IDTag string
	// StringMark surrounds strings, which then have no escapes, and names have no quotes. It is empty for JSON.
	StringMark string
	// Tokens lists the parts of the format that a tokenizer may have as special tokens, and EndTokens those that end a turn.
	Tokens, EndTokens []string
}

// Style is the shape of one call.
type Style uint8

// The styles.
const (
	// Object is JSON with the members "name" and ArgumentsKey.
	Object Style = iota
	// Elements is like XML.
	Elements
	// Named is the function's name, and then an object of arguments.
	Named
)

// Element is written as Start, a name, NameEnd, the content and End. The content has lines of its own.
type Element struct{ Start, NameEnd, End string }

// The formats. Qwen's models up to Qwen3 write Hermes, and later ones QwenXML. Mistral's write MistralList up to
// version 7 of their tokenizer.
var (
	Hermes = &CallFormat{
		Open: "<tool_call>\n", Close: "\n</tool_call>", Separator: "\n", ArgumentsKey: "arguments",
		Tokens: []string{"<tool_call>", "</tool_call>"},
	}
	Llama   = &CallFormat{Lead: "<|python_tag|>", Separator: "; ", ArgumentsKey: "parameters"}
	QwenXML = &CallFormat{
		Style: Elements, Open: Hermes.Open, Close: Hermes.Close, Separator: "\n", Tokens: Hermes.Tokens,
		Function:  Element{"<function=", ">", "</function>"},
		Parameter: Element{"<parameter=", ">", "</parameter>"},
	}
	MistralList = &CallFormat{
		Start: "[TOOL_CALLS]", IsList: true, Separator: ", ", ArgumentsKey: "arguments", IDTag: `, "id": `,
		Tokens: []string{"[TOOL_CALLS]"},
	}
	Mistral = &CallFormat{
		Style: Named, Open: "[TOOL_CALLS]", IDTag: "[CALL_ID]", AfterName: "[ARGS]",
		Tokens: []string{"[TOOL_CALLS]", "[CALL_ID]", "[ARGS]"},
	}
	DeepSeek = &CallFormat{
		Style: Named, Start: "<｜tool▁calls▁begin｜>", End: "<｜tool▁calls▁end｜>", Open: "<｜tool▁call▁begin｜>", Close: "<｜tool▁call▁end｜>",
		BeforeName: "function<｜tool▁sep｜>", AfterName: "\n```json\n", AfterArguments: "\n```", Separator: "\n",
		Tokens: []string{"<｜tool▁calls▁begin｜>", "<｜tool▁calls▁end｜>", "<｜tool▁call▁begin｜>", "<｜tool▁call▁end｜>", "<｜tool▁sep｜>"},
	}
	Gemma = &CallFormat{
		Style: Named, Open: "<|tool_call>", Close: "<tool_call|>", BeforeName: "call:", StringMark: `<|"|>`,
		Tokens: []string{"<|tool_call>", "<tool_call|>", `<|"|>`}, EndTokens: []string{"<|tool_response>", "<turn|>"},
	}
	// Harmony has the name in a message's header, in one of several ways. This is how a channelReader passes it on.
	Harmony = &CallFormat{Style: Named, Open: HarmonyCall, AfterName: HarmonyMessage, EndTokens: []string{HarmonyCall, HarmonyReturn}}
	Phi     = &CallFormat{
		Start: "<|tool_call|>", End: "<|/tool_call|>", IsList: true, Separator: ", ", ArgumentsKey: "arguments",
		Tokens: []string{"<|tool_call|>", "<|/tool_call|>"},
	}
	Functools   = &CallFormat{Start: "functools", IsList: true, Separator: ", ", ArgumentsKey: "arguments"}
	Functionary = &CallFormat{Style: Named, Open: "<function=", AfterName: ">", Close: "</function>"}
	Nemotron    = &CallFormat{
		Start: "<TOOLCALL>", End: "</TOOLCALL>", IsList: true, Separator: ", ", ArgumentsKey: "arguments", Tokens: []string{"<TOOLCALL>", "</TOOLCALL>"},
	}
	Apriel = &CallFormat{
		Start: "<tool_calls>", End: "</tool_calls>", IsList: true, Separator: ", ", ArgumentsKey: "arguments", IDTag: `, "id": `,
		Tokens: []string{"<tool_calls>", "</tool_calls>"},
	}
)

// Tag is the text with which a run of calls begins. It is empty if the format has none.
func (f *CallFormat) Tag() string { return trim(cmp.Or(f.Start, f.Open)) }

// Tags has each text with which a call may begin. Qwen3-Coder often leaves out Open, and begins with its function.
func (f *CallFormat) Tags() []string { return trimAll(f.Start, f.Open, f.Function.Start) }

// trailers has the texts that are dropped after a call.
func (f *CallFormat) trailers() []string {
	return trimAll(f.AfterArguments, f.Close, f.Separator, f.End)
}

// Frame returns the text around the arguments of a call. The name comes with its JSON spelling. A Named call's id
// goes between the two parts of before, and an Object's goes first in after.
func (f *CallFormat) Frame(name, quotedName string) (before [2]string, after string) {
	switch f.Style {
	case Object:
		return [2]string{f.Open + `{"name": ` + quotedName, `, "` + f.ArgumentsKey + `": `}, "}" + f.Close
	case Elements:
		return [2]string{f.Open + f.Function.Start + name, f.Function.NameEnd + "\n"}, f.Function.End + f.Close
	}
	return [2]string{f.Open + f.BeforeName + name, f.AfterName}, f.AfterArguments + f.Close
}

// Join writes a run of calls, each of which has its frame.
func (f *CallFormat) Join(calls []string) string {
	text := strings.Join(calls, f.Separator)
	if f.IsList {
		text = "[" + text + "]"
	}
	return f.Start + text + f.End
}

// CanName reports whether a function's name is read back from a call.
func (f *CallFormat) CanName(name string) bool {
	switch f.Style {
	case Object:
		return true
	case Elements:
		return f.Function.CanName(name)
	}
	return !strings.Contains(name, "{") && f.nameIn(f.BeforeName+name+f.AfterName) == name && (f != Harmony || !strings.Contains(name, " "))
}

// ThinkFormat describes how a model sets its thinking apart, at the start of a reply.
type ThinkFormat struct {
	Open, Close string
	// Opening and Closing are those as a template writes them.
	Opening, Closing string
	// Tokens lists the parts of the format that a tokenizer may have as special tokens.
	Tokens []string
}

// The formats. Channels is Harmony's, in which the answer and each call have a header too.
var (
	ThinkTags = &ThinkFormat{
		Open: "<think>", Close: "</think>", Opening: "<think>\n", Closing: "\n</think>\n\n", Tokens: []string{"<think>", "</think>"},
	}
	MistralThink = &ThinkFormat{
		Open: "[THINK]", Close: "[/THINK]", Opening: "[THINK]", Closing: "[/THINK]", Tokens: []string{"[THINK]", "[/THINK]"},
	}
	GemmaThink = &ThinkFormat{
		Open: "<|channel>thought", Close: "<channel|>", Opening: "<|channel>thought\n", Closing: "<channel|>",
		Tokens: []string{"<|channel>", "<channel|>"},
	}
	Channels = &ThinkFormat{
		Open: harmonyAnalysis, Close: HarmonyEnd, Opening: harmonyAnalysis, Closing: HarmonyEnd + HarmonyStart,
		Tokens: []string{"<|start|>", HarmonyChannel, HarmonyConstrain, HarmonyMessage, HarmonyEnd},
	}
)

// The parts of Harmony.
const (
	HarmonyStart     = "<|start|>assistant"
	HarmonyChannel   = "<|channel|>"
	HarmonyRecipient = "to=functions."
	HarmonyConstrain = "<|constrain|>"
	HarmonyMessage   = "<|message|>"
	HarmonyEnd       = "<|end|>"
	HarmonyCall      = "<|call|>"
	HarmonyReturn    = "<|return|>"

	harmonyAnalysis = HarmonyChannel + "analysis" + HarmonyMessage
)
