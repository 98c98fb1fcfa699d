package anthropic

import (
	"math"
	"slices"

	"github.com/lockstep/lockstep/coordinator/internal/api/decode"
	"github.com/lockstep/lockstep/coordinator/internal/api/field"
	"github.com/lockstep/lockstep/coordinator/internal/api/generate"
	"github.com/lockstep/lockstep/coordinator/internal/api/respond"
)

func decodeMessage(d *decode.Decoder) (respond.Format, error) {
	body, r := d.Body, d.Request
	decode.RefuseTokenReports(d)
	decode.RefuseHere(body, "the server runs no tools itself", "container", "mcp_servers")
	decode.RefuseHere(body, "send the whole conversation each time", "compaction", "resumption", "thread")
	decode.RefuseHere(body, "use output_config.format", "response_format")
	d.ReadMaxTokens(body.Get("max_tokens"), generate.AsManyAsFit, 0)
	// Agents ask for more than most contexts hold. As at Anthropic, the reply then ends where the context does.
	r.Fields.MaxTokens = ""
	if stops := body.Get("stop_sequences"); stops.Present() {
		d.ReadStopTexts(stops)
		r.Fields.StopTexts = decode.NameOf(stops)
	}
	config := body.Get("output_config").Object()
	decode.RefuseHere(config, "use max_tokens", "task_budget")
	source := body.Get("messages")
	c := decode.ReadConversation(body, source, config.Get("effort").Or(body.Get("reasoning_effort")))
	c.Messages = readMessages(body.Get("system"), source)
	readPrefill(body, c)
	editContext(body.Get("context_management").Object(), c.Messages)
	showsThinking := readThinking(body.Get("thinking").Object(), c)
	d.SetConversation(c, readTools(body), config.Get("format").Or(body.Get("output_format")))
	return &messageFormat{
		id: "msg_" + d.Exchange.ID(), identity: d.Exchange.Identity(),
		model: d.Model.Names[0], context: d.Model.MaxModelLen, maxTokens: r.MaxTokens, showsThinking: showsThinking,
	}, nil
}

// readPrefill makes the reply go on from a last message of the assistant's, unless vLLM's fields say otherwise.
func readPrefill(body field.Object, c *generate.Conversation) {
	if len(c.Messages) == 0 || body.Get("continue_final_message").Or(body.Get("add_generation_prompt")).Present() {
		return
	}
	switch last := c.Messages[len(c.Messages)-1]; {
	case last.Role != "assistant" || last.Calls != nil:
	case last.Content == "" && last.Reasoning == "" && len(c.Messages) > 1:
		c.Messages = c.Messages[:len(c.Messages)-1]
	default:
		c.ContinuesFinalMessage = true
		c.AddsGenerationPrompt = false
	}
}

// readThinking reports whether the client wants the text of the thinking. Without the field, the template decides.
func readThinking(thinking field.Object, c *generate.Conversation) (isShown bool) {
	if !thinking.Present() {
		return true
	}
	if thinking.Get("type").Required().OneOf("enabled", "adaptive", "disabled") == "disabled" {
		c.ReasoningEffort = "none"
		return true
	}
	decode.ReadThinkingBudget(c, thinking.Get("budget_tokens"))
	if !slices.ContainsFunc(c.Variables, func(v generate.Variable) bool { return v.Name == "enable_thinking" }) {
		c.Variables = append(c.Variables, generate.Variable{Name: "enable_thinking", JSON: "true"})
	}
	return thinking.Get("display").OneOf("summarized", "omitted") != "omitted"
}

// editContext applies the one kind of edit that is supported, which drops the thinking of earlier turns.
func editContext(management field.Object, messages []generate.Message) {
	const mostEdits = 16
	for _, item := range management.Get("edits").List(mostEdits) {
		edit := item.Required().Object()
		edit.Get("type").Required().OneOf("clear_thinking_20251015")
		kept := readKeptTurns(edit.Get("keep"))
		for i, m := range slices.Backward(messages) {
			switch {
			case m.Reasoning == "":
			case kept > 0:
				kept--
			default:
				messages[i].Reasoning = ""
			}
		}
	}
}

func readKeptTurns(keep field.Value) int {
	if keep.IsString() {
		keep.OneOf("all")
		return math.MaxInt32
	}
	rule := keep.Object()
	if rule.Get("type").OneOf("all", "thinking_turns") == "all" {
		return math.MaxInt32
	}
	return rule.Get("value").Int(1, 1, math.MaxInt32)
}

func readTools(body field.Object) *decode.ToolSet {
	source := body.Get("tools")
	set := decode.NewToolSet(source)
	for _, item := range source.List(decode.MaxTools) {
		tool := item.Required().Object()
		if kind := tool.Get("type"); kind.Present() && kind.Text() != "custom" {
			kind.Refuse("names a tool that Anthropic defines, which this model does not know; send a tool with an input_schema")
		}
		description := tool.Get("description").Text()
		if examples := tool.Get("input_examples"); !examples.IsEmpty() {
			description += "\n\nExamples of input: " + examples.Raw()
		}
		if description != "" {
			description = decode.Quote(description)
		}
		name, schema := tool.Get("name").Required(), tool.Get("input_schema").Required()
		set.Add(name, decode.NewFunction(decode.ReadLabel(name), description, schema, tool.Get("strict").Bool(false)))
	}
	readToolChoice(body.Get("tool_choice").Object(), set)
	return set
}

func readToolChoice(choice field.Object, set *decode.ToolSet) {
	kind := choice.Get("type")
	if choice.Present() {
		kind.Required()
	}
	set.IsSingle = choice.Get("disable_parallel_tool_use").Bool(false)
	switch mode := kind.OneOf("auto", "any", "tool", "none"); mode {
	case "tool":
		name := choice.Get("name").Required()
		set.Allow(name, name.Text())
		set.Force()
	case "any":
		set.SetMode(choice.Value, "required")
	default:
		set.SetMode(choice.Value, mode)
	}
}
