package survival

import (
	"fmt"
	"strconv"
	"strings"
)

// cost raises a field, or a few that belong together, to its limit in docs/api.md.
type cost struct {
	name   string
	routes []string
	// A request has at most one cost of a group. Costs with no group go with any other.
	group string
	apply func(*draft)
}

var (
	allRoutes     = []string{completions, chat, responses, messages, native, infill}
	withChoices   = []string{completions, chat, native, infill}
	withScores    = []string{completions, chat}
	withPrompts   = []string{completions, native}
	conversations = []string{chat, responses, messages}
)

// costs are applied in this order, so a prompt can take the room that the choices and the output have left.
var costs = []cost{
	{"choices", withChoices, "", func(d *draft) { d.choices = d.near(128) }},
	{"long output", allRoutes, "", func(d *draft) { d.outputTokens = d.near(contextTokens - 192) }},

	{"long prompt", withPrompts, "prompt", func(d *draft) {
		d.body["prompt"] = d.tokens(d.near(contextTokens - d.outputTokens))
	}},
	{"long prompts", withPrompts, "prompt", func(d *draft) {
		d.body["prompt"] = list(8, func(int) []int { return d.tokens(d.near(contextTokens - d.outputTokens)) })
	}},
	{"many prompts", withPrompts, "prompt", func(d *draft) {
		d.body["prompt"] = list(d.near(1024/d.choices), func(int) []int { return d.tokens(20) })
	}},
	{"megabytes of words", allRoutes, "prompt", func(d *draft) { d.say(repeatTo(d.words(2000), d.textBytes())) }},
	{"megabytes of one letter", allRoutes, "prompt", func(d *draft) { d.say(repeatTo("a", d.textBytes())) }},
	{"megabytes of spaces", allRoutes, "prompt", func(d *draft) { d.say(repeatTo(" ", d.textBytes())) }},
	{"messages", conversations, "prompt", func(d *draft) { d.converse(d.turns(d.near(8192))) }},
	{"previous response", []string{responses}, "prompt", func(d *draft) {
		d.store(d.turns(d.near(8192 - 2)))
		d.body["previous_response_id"] = "resp_" + storedKey
	}},
	{"references", []string{responses}, "prompt", func(d *draft) {
		count := d.near(8192)
		d.store(d.turns(count))
		d.converse(list(count, func(i int) object { return object{"id": fmt.Sprintf("item_%si%d", storedKey, i)} }))
	}},
	{"tool results", []string{messages}, "prompt", func(d *draft) {
		result := func(int) object { return object{"type": "tool_result", "tool_use_id": "1", "content": d.words(20)} }
		d.converse(list(8, func(int) object { return object{"role": "user", "content": list(d.near(1024), result)} }))
	}},
	{"files", []string{infill}, "prompt", func(d *draft) {
		text := repeatTo(d.words(200), d.textBytes()/1024)
		d.body["input_extra"] = list(d.near(1024), func(int) object { return object{"filename": "a.go", "text": text} })
	}},
	{"suffix", []string{completions}, "prompt", func(d *draft) {
		d.set(object{"prompt": list(d.near(8), func(int) string { return d.words(2) }), "suffix": d.words(d.near(2000))})
	}},
	{"parts", conversations, "prompt", func(d *draft) {
		kind := map[string]string{chat: "text", messages: "text", responses: "input_text"}[d.route]
		parts := list(d.near(1024), func(int) object { return object{"type": kind, "text": d.words(20)} })
		d.converse([]object{{"role": "user", "content": parts}})
	}},

	{"logprobs", withChoices, "", func(d *draft) {
		d.body["logprobs"] = d.near(20)
		if d.route == chat {
			d.set(object{"logprobs": true, "top_logprobs": d.near(20)})
		}
	}},
	{"prompt logprobs", withScores, "scores", func(d *draft) { d.body["prompt_logprobs"] = d.near(20) }},
	{"echo", []string{completions}, "scores", func(d *draft) {
		delete(d.body, "suffix")
		d.set(object{"echo": true, "logprobs": d.near(20)})
	}},
	{"token ids", withScores, "", func(d *draft) {
		d.set(object{"return_token_ids": true, "return_tokens_as_token_ids": true})
	}},
	{"stop strings", allRoutes, "", func(d *draft) {
		// Each begins as a run of the long token does, so that the most text is held back.
		d.body["stop"] = list(d.near(128), func(i int) string { return fmt.Sprintf("%s%03d", repeatTo("#", d.near(1024)-3), i) })
	}},
	{"stop tokens", allRoutes, "", func(d *draft) { d.body["stop_token_ids"] = d.rareTokens(d.near(1024)) }},
	{"biases", allRoutes, "bias", func(d *draft) {
		biases := object{}
		for _, token := range d.rareTokens(d.near(4096)) {
			biases[strconv.Itoa(token)] = d.random.IntN(11) - 5
		}
		d.body["logit_bias"] = biases
	}},
	{"long tokens", allRoutes, "bias", func(d *draft) { d.body["logit_bias"] = object{longToken: 100} }},
	{"sampling", allRoutes, "", func(d *draft) {
		d.set(object{
			"temperature": 2, "top_p": 0.999, "top_k": d.near(vocabulary), "min_p": 1e-9,
			"repetition_penalty": d.near(100), "frequency_penalty": 2, "presence_penalty": -2,
		})
	}},
	{"labels", allRoutes, "", func(d *draft) {
		d.set(object{"request_id": repeatTo("r", d.near(256)), "cache_salt": strings.Repeat("é", d.near(1024))})
	}},
	{"priority", allRoutes, "", func(d *draft) { d.body["priority"] = d.near(1<<31 - 1) }},
	{"nesting", allRoutes, "", func(d *draft) {
		var nested any = list(20_000, func(int) object { return object{} })
		for range d.near(128) - 3 {
			nested = []any{nested}
		}
		d.body["ignored"] = nested
	}},
	{"template variables", []string{chat}, "", func(d *draft) {
		d.body["chat_template_kwargs"] = members(d.near(256), func(int) any { return d.tokens(100) })
	}},

	{"thinking budget", []string{chat}, "", func(d *draft) { d.body["thinking_token_budget"] = d.near(8) }},
	{"pattern of many states", withChoices, "grammar", func(d *draft) { d.constrain("guided_regex", manyStates(d.near(200))) }},
	{"counted pattern", withChoices, "grammar", func(d *draft) {
		d.constrain("guided_regex", fmt.Sprintf(`[\w\s]{1,%d}`, d.near(1000)))
	}},
	{"long pattern", withChoices, "grammar", func(d *draft) {
		d.constrain("guided_regex", "("+strings.ReplaceAll(d.words(3000), " ", "|")[:d.near(8192)-4]+"z)+")
	}},
	{"choice of strings", withChoices, "grammar", func(d *draft) {
		d.constrain("guided_choice", list(d.near(4000), func(i int) string { return fmt.Sprintf("%.55s%d", d.words(20), i) }))
	}},
	{"optional properties", allRoutes, "grammar", func(d *draft) {
		properties := members(d.near(250), func(i int) any { return object{"type": "string", "maxLength": 10 + i} })
		d.holdTo(object{"type": "object", "properties": properties})
	}},
	{"unique items", allRoutes, "grammar", func(d *draft) {
		item := object{"type": "string", "pattern": `^(?!.*\.\.)(?=.*\d)[\w.]{1,12}$`}
		d.holdTo(object{"type": "array", "uniqueItems": true, "minItems": d.near(4096), "items": item})
	}},
	{"union", allRoutes, "grammar", func(d *draft) {
		d.holdTo(object{"anyOf": list(d.near(250), func(i int) object {
			return object{"type": "string", "minLength": i, "maxLength": 2 * i}
		})})
	}},
	{"large schema", allRoutes, "grammar", func(d *draft) {
		d.holdTo(object{"enum": list(d.near(30_000-2), func(i int) int { return 7 * i })})
	}},
	{"recursive schema", allRoutes, "grammar", func(d *draft) {
		d.holdTo(object{"type": "array", "items": object{"$ref": "#"}, "maxItems": 3})
	}},
	{"tools", conversations, "grammar", func(d *draft) { d.offerTools(d.near(512)) }},
	{"required tools", conversations, "grammar", func(d *draft) {
		d.offerTools(d.near(250))
		d.constrain("tool_choice", "required")
		if d.route == messages {
			d.constrain("tool_choice", object{"type": "any"})
		}
	}},
	{"custom tools", []string{responses}, "grammar", func(d *draft) {
		d.constrain("tools", []object{{"type": "namespace", "name": repeatTo("n", d.near(256)), "tools": list(d.near(30), func(i int) object {
			definition := `start: (` + strings.Join(list(20, func(int) string { return "word" }), ` | "a" `) + `)+` + "\nword: /" + d.words(50) + "/"
			return object{"type": "custom", "name": fmt.Sprint("tool", i), "format": object{"type": "grammar", "syntax": "lark", "definition": definition}}
		})}})
	}},
}

// manyStates is a pattern whose automaton has a new state for nearly every text, and which few texts ever complete.
func manyStates(alternatives int) string {
	const letters = "etaoinshrdlucmf "
	options := list(alternatives, func(i int) string {
		return fmt.Sprintf(".*%c.{0,30}%c", letters[i%len(letters)], letters[i/len(letters)])
	})
	return "(?s)(" + strings.Join(options, "|") + ")~"
}

func list[Item any](n int, item func(i int) Item) []Item {
	items := make([]Item, n)
	for i := range items {
		items[i] = item(i)
	}
	return items
}

func members(n int, value func(i int) any) object {
	all := object{}
	for i := range n {
		all["m"+strconv.Itoa(i)] = value(i)
	}
	return all
}

func repeatTo(text string, size int) string { return strings.Repeat(text, size/len(text)+1)[:size] }
