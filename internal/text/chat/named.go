package chat

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// format is a well-known way to write a conversation, in pieces of Jinja. In them $role and $text stand for a message's own.
type format struct {
	// opening comes before a message that is not the assistant's, unless that follows a system message.
	opening string
	// user also serves for a role that has no piece of its own, so that no text is dropped.
	system, user, assistant string
	// reply starts the assistant's turn.
	reply string
	trims bool
}

const (
	llama2System = "<<SYS>>\n$text\n<</SYS>>\n\n"
	deepSeekEnd  = "<｜end▁of▁sentence｜>"
)

// formats has the names that llama-server gives them.
var formats = map[string]format{
	"chatml":  {user: "<|im_start|>$role\n$text<|im_end|>\n", reply: "<|im_start|>assistant\n"},
	"llama3":  {user: "<|start_header_id|>$role<|end_header_id|>\n\n$text<|eot_id|>", reply: "<|start_header_id|>assistant<|end_header_id|>\n\n", trims: true},
	"llama4":  {user: "<|header_start|>$role<|header_end|>\n\n$text<|eot|>", reply: "<|header_start|>assistant<|header_end|>\n\n", trims: true},
	"phi3":    {user: "<|$role|>\n$text<|end|>\n", reply: "<|assistant|>\n"},
	"phi4":    {user: "<|im_start|>$role<|im_sep|>$text<|im_end|>", reply: "<|im_start|>assistant<|im_sep|>"},
	"falcon3": {user: "<|$role|>\n$text\n", reply: "<|assistant|>\n"},
	"zephyr":  {user: "<|$role|>\n$text<|endoftext|>\n", reply: "<|assistant|>\n"},
	"granite": {user: "<|start_of_role|>$role<|end_of_role|>$text<|end_of_text|>\n", reply: "<|start_of_role|>assistant<|end_of_role|>"},
	"gemma": {
		opening: "<start_of_turn>user\n", system: "$text\n\n", user: "$text<end_of_turn>\n",
		assistant: "<start_of_turn>model\n$text<end_of_turn>\n", reply: "<start_of_turn>model\n", trims: true,
	},

	"llama2":           {opening: "[INST] ", system: "$text\n", user: "$text [/INST]", assistant: "$text</s>"},
	"llama2-sys":       {opening: "[INST] ", system: llama2System, user: "$text [/INST]", assistant: "$text</s>"},
	"llama2-sys-strip": {opening: "[INST] ", system: llama2System, user: "$text [/INST]", assistant: "$text</s>", trims: true},
	"llama2-sys-bos":   {opening: "{{ '' if loop.first else '<s>' }}[INST] ", system: llama2System, user: "$text [/INST]", assistant: "$text</s>"},

	"mistral-v1":        {opening: " [INST] ", system: "$text\n\n", user: "$text [/INST]", assistant: " $text</s>"},
	"mistral-v3":        {opening: "[INST] ", system: "$text\n\n", user: "$text[/INST]", assistant: " {{ text | trim }}</s>"},
	"mistral-v3-tekken": {opening: "[INST]", system: "$text\n\n", user: "$text[/INST]", assistant: "$text</s>"},
	"mistral-v7":        {system: "[SYSTEM_PROMPT] $text[/SYSTEM_PROMPT]", user: "[INST] $text[/INST]", assistant: " $text</s>"},
	"mistral-v7-tekken": {system: "[SYSTEM_PROMPT]$text[/SYSTEM_PROMPT]", user: "[INST]$text[/INST]", assistant: "$text</s>"},

	"vicuna":      {system: "$text\n\n", user: "USER: $text\n", assistant: "ASSISTANT: $text</s>\n", reply: "ASSISTANT:"},
	"vicuna-orca": {system: "SYSTEM: $text\n", user: "USER: $text\n", assistant: "ASSISTANT: $text</s>\n", reply: "ASSISTANT:"},
	"openchat":    {system: "$text<|end_of_turn|>", user: "GPT4 Correct {{ message.role | capitalize }}: $text<|end_of_turn|>", reply: "GPT4 Correct Assistant:"},

	"deepseek":  {system: "$text", user: "### Instruction:\n$text\n", assistant: "### Response:\n$text\n<|EOT|>\n", reply: "### Response:\n"},
	"deepseek2": {system: "$text\n\n", user: "User: $text\n\n", assistant: "Assistant: $text" + deepSeekEnd, reply: "Assistant:"},
	"deepseek3": {system: "$text\n\n", user: "<｜User｜>$text", assistant: "<｜Assistant｜>$text" + deepSeekEnd, reply: "<｜Assistant｜>"},
	"command-r": {
		system:    "<|START_OF_TURN_TOKEN|><|SYSTEM_TOKEN|>$text<|END_OF_TURN_TOKEN|>",
		user:      "<|START_OF_TURN_TOKEN|><|USER_TOKEN|>$text<|END_OF_TURN_TOKEN|>",
		assistant: "<|START_OF_TURN_TOKEN|><|CHATBOT_TOKEN|>$text<|END_OF_TURN_TOKEN|>",
		reply:     "<|START_OF_TURN_TOKEN|><|CHATBOT_TOKEN|>", trims: true,
	},
}

// Names lists the templates that Named knows.
func Names() []string { return slices.Sorted(maps.Keys(formats)) }

// Named returns the source of a well-known template. Its prompts start with leading, which spells the model's BOS if it wants one.
func Named(name, leading string) (source string, found bool) {
	f, found := formats[name]
	if !found {
		return "", false
	}
	text := "{% set text = message.content or '' %}"
	if f.trims {
		text += "{% set text = text | trim %}"
	}
	loop := "{% for message in messages %}" + text +
		"{% if message.role != 'assistant' and (loop.first or messages[loop.index0 - 1].role != 'system') %}" + f.opening + "{% endif %}" +
		"{% if message.role == 'system' %}" + cmp.Or(f.system, f.user) +
		"{% elif message.role == 'assistant' %}" + cmp.Or(f.assistant, f.user) +
		"{% else %}" + f.user + "{% endif %}{% endfor %}" +
		"{% if add_generation_prompt %}" + f.reply + "{% endif %}"
	return "{{ " + strconv.Quote(leading) + " }}" + strings.NewReplacer("$role", "{{ message.role }}", "$text", "{{ text }}").Replace(loop), true
}
