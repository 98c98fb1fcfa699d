package generate

import (
	"slices"
	"strings"

	"github.com/lockstep/lockstep/coordinator/internal/api/reply"
)

// callFormats has each format with vLLM's names for its parser, and the texts that a template which writes it has.
// The first whose texts are all there is the template's.
var callFormats = []struct {
	format  *reply.CallFormat
	parsers string
	marks   []string
}{
	{reply.Harmony, "openai", []string{reply.HarmonyChannel, "functions."}},
	{reply.Gemma, "gemma4", []string{"<|tool_call>"}},
	{reply.Mistral, "mistral", []string{"[TOOL_CALLS]", "[ARGS]"}},
	{reply.MistralList, "mistral", []string{"[TOOL_CALLS]"}},
	{reply.DeepSeek, "deepseek_v3", []string{"<｜tool▁sep｜>", "```json"}},
	{reply.QwenXML, "qwen3_coder qwen3_xml", []string{"<tool_call>", "<function=", "<parameter="}},
	{reply.Functionary, "", []string{"<function=", "</function>", "<|start_header_id|>"}},
	{reply.Apriel, "", []string{"<tool_calls>[", `"arguments"`}},
	{reply.Nemotron, "", []string{"<TOOLCALL>["}},
	{reply.Hermes, "hermes qwen3_json", []string{"<tool_call>"}},
	{reply.Functools, "phi4_mini_json", []string{"functools["}},
	{reply.Phi, "phi4_mini_json", []string{"<|tool|>", "<|/tool|>"}},
	{reply.Llama, "llama3_json llama4_json", []string{"<|start_header_id|>", "parameters", "tool_calls"}},
}

// ToolCallParsers lists the values of Config.ToolCallParser.
var ToolCallParsers = []string{
	"hermes", "llama3_json", "qwen3_coder", "qwen3_xml", "qwen3_json", "llama4_json", "mistral", "gemma4", "openai", "deepseek_v3", "phi4_mini_json",
}

// ReasoningParsers lists the values of Config.ReasoningParser.
var ReasoningParsers = []string{noParser, "deepseek_r1", "qwen3", "deepseek_v3", "mistral", "gemma4", "openai_gptoss"}

const noParser = "none"

var thinkFormats = map[string]*reply.ThinkFormat{"mistral": reply.MistralThink, "gemma4": reply.GemmaThink, "openai_gptoss": reply.Channels}

// ownCallFormat returns nil if a template writes none of the formats.
func ownCallFormat(source string) *reply.CallFormat {
	for _, known := range callFormats {
		if !slices.ContainsFunc(known.marks, func(mark string) bool { return !strings.Contains(source, mark) }) {
			return known.format
		}
	}
	return nil
}

// namedCallFormat prefers the template's own, where a parser's name stands for several. It returns nil for no name.
func namedCallFormat(parser string, own *reply.CallFormat) (format *reply.CallFormat) {
	for _, known := range callFormats {
		if slices.Contains(strings.Fields(known.parsers), parser) && (format == nil || known.format == own) {
			format = known.format
		}
	}
	return format
}

// callFormatOf also reports whether the template is to write the tools and their history itself.
func callFormatOf(source, parser string) (format *reply.CallFormat, isNative bool) {
	own := ownCallFormat(source)
	named := namedCallFormat(parser, own)
	if own == reply.Hermes && strings.Contains(source, reply.QwenXML.Function.Start) {
		// It writes elements of a kind that no parser reads.
		own = nil
		source = ""
	}
	// A template of these kinds may have been edited to ask for any format.
	isAdaptable := strings.Contains(source, "tool_calls") && (own == nil || own == reply.Hermes || own == reply.Llama)
	switch {
	case own != nil && (named == nil || named == own):
		return own, true
	case named != nil && isAdaptable:
		return named, true
	case named == nil || named == reply.Llama || named == reply.QwenXML:
		return reply.Hermes, false
	}
	return named, false
}

// thinkFormatOf also reports whether the model is known to think. Any other is read for <think> too, but a grammar
// leaves it no room for that. llama-server's one name for every format arrives as deepseek_r1, so the template wins.
func thinkFormatOf(source, parser string, calls *reply.CallFormat) (format *reply.ThinkFormat, thinks bool) {
	switch {
	case calls == reply.Harmony || strings.Contains(source, reply.Channels.Open):
		return reply.Channels, true
	case thinkFormats[parser] != nil:
		return thinkFormats[parser], true
	case strings.Contains(source, reply.GemmaThink.Close):
		return reply.GemmaThink, true
	case strings.Contains(source, reply.MistralThink.Close):
		return reply.MistralThink, true
	}
	hasTags := strings.Contains(source, reply.ThinkTags.Open) || strings.Contains(source, reply.ThinkTags.Close)
	return reply.ThinkTags, hasTags || parser != "" && parser != noParser
}
