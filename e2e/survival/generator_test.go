package survival

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"time"
)

// costlyRequest is a legal request, and what its client does with the reply.
type costlyRequest struct {
	name, route, body string
	// earlier is the body of a response that must be stored first. It may be empty.
	earlier string
	// patience is how long the client stays.
	patience time.Duration
	// isUnread says that the client takes none of the reply.
	isUnread bool
}

// generate makes the request with this number, which is the same for the same seed. It mixes from one cost to all
// that go together, each at or near its limit.
func generate(seed uint64, number int, longestPatience time.Duration) costlyRequest {
	random := rand.New(rand.NewPCG(seed, uint64(number)))
	d := newDraft(random, allRoutes[number%len(allRoutes)])
	possible := slices.DeleteFunc(slices.Clone(costs), func(c cost) bool { return !slices.Contains(c.routes, d.route) })
	chosen := map[string]bool{}
	takenGroups := map[string]bool{}
	for _, i := range random.Perm(len(possible))[:1+random.IntN(len(possible))] {
		c := possible[i]
		if c.group == "" || !takenGroups[c.group] && random.IntN(3) == 0 {
			chosen[c.name] = true
			takenGroups[c.group] = true
		}
	}
	for _, c := range possible {
		if chosen[c.name] {
			c.apply(d)
		}
	}
	route := d.route
	if others := counting[route]; others != nil && random.IntN(4) == 0 {
		route = others[random.IntN(len(others))]
	}
	names := strings.Join(slices.Sorted(maps.Keys(chosen)), ", ")
	return costlyRequest{
		name:     fmt.Sprintf("request %d of seed %d, to %s with %s", number, seed, route, names),
		route:    route,
		earlier:  d.earlier,
		body:     d.finish(random.IntN(2) == 0),
		patience: time.Duration(random.Int64N(int64(longestPatience))),
		isUnread: random.IntN(8) == 0,
	}
}

// draft is a request that is being made. It begins small.
type draft struct {
	random  *rand.Rand
	route   string
	body    object
	earlier string
	// isAtLimit makes every size the limit itself.
	isAtLimit bool

	choices, outputTokens int
	isConstrained         bool
}

func newDraft(random *rand.Rand, route string) *draft {
	d := &draft{random: random, route: route, body: object{"seed": random.Int64()}, choices: 1, outputTokens: 8}
	d.say(d.words(10))
	return d
}

func (d *draft) finish(isStreamed bool) string {
	lengthField := "max_tokens"
	if d.route == responses {
		lengthField = "max_output_tokens"
	}
	d.set(object{lengthField: d.outputTokens, "n": d.choices, "stream": isStreamed})
	// Whatever the other fields add to the prompt, it then fits the context.
	d.body["truncate_prompt_tokens"] = -1
	if !d.isConstrained {
		d.set(object{"ignore_eos": true, "min_tokens": d.outputTokens})
	}
	if isStreamed && (d.route == completions || d.route == chat) {
		d.body["stream_options"] = object{"include_usage": true, "continuous_usage_stats": true}
	}
	return encode(d.body)
}

// near is the limit, one less, or anything in the upper half.
func (d *draft) near(limit int) int {
	below := []int{0, 0, 1, d.random.IntN(limit/2 + 1)}[d.random.IntN(4)]
	if d.isAtLimit {
		return limit
	}
	return max(1, limit-below)
}

// textBytes is the size of a huge text. The largest leaves room in a body of 8 MiB for every other field at its
// limit. The smaller ones are for a server whose memory for requests is the lower limit.
func (d *draft) textBytes() int {
	const most = 7 << 20
	if d.isAtLimit {
		return most
	}
	return d.near(most >> d.random.IntN(3))
}

func (d *draft) set(fields object) { maps.Copy(d.body, fields) }

func (d *draft) tokens(n int) []int {
	return list(n, func(int) int { return 100 + d.random.IntN(vocabulary-100) })
}

// rareTokens are n different tokens that no grammar needs, since it can spell them with shorter ones.
func (d *draft) rareTokens(n int) []int {
	first := vocabulary/2 + d.random.IntN(vocabulary/4)
	return list(n, func(i int) int { return first + i })
}

func (d *draft) words(n int) string {
	words := list(n, func(int) string {
		return string(list(2+d.random.IntN(7), func(int) byte { return byte('a' + d.random.IntN(26)) }))
	})
	return strings.Join(words, " ")
}

// say makes a text the prompt.
func (d *draft) say(text string) {
	switch d.route {
	case completions, native:
		d.body["prompt"] = text
	case infill:
		d.set(object{"input_prefix": text[:len(text)/2], "input_suffix": text[len(text)/2:]})
	default:
		d.converse([]object{{"role": "user", "content": text}})
	}
}

func (d *draft) converse(turns []object) {
	d.body[map[string]string{chat: "messages", messages: "messages", responses: "input"}[d.route]] = turns
}

func (d *draft) turns(n int) []object {
	return list(n, func(i int) object { return object{"role": []string{"assistant", "user"}[i%2], "content": d.words(20)} })
}

// store has a conversation stored before the request is sent.
func (d *draft) store(turns []object) {
	d.earlier = encode(object{"input": turns, "max_output_tokens": 1, "truncate_prompt_tokens": 8})
}

// constrain sets a field that holds the reply to a grammar.
func (d *draft) constrain(field string, value any) {
	d.body[field] = value
	d.isConstrained = true
}

func (d *draft) holdTo(schema object) {
	switch d.route {
	case responses:
		d.constrain("text", object{"format": object{"type": "json_schema", "name": "reply", "schema": schema}})
	case messages:
		d.constrain("output_config", object{"format": object{"type": "json_schema", "schema": schema}})
	case native, infill:
		d.constrain("json_schema", schema)
	default:
		d.constrain("response_format", object{"type": "json_schema", "json_schema": object{"name": "reply", "schema": schema}})
	}
}

func (d *draft) offerTools(n int) {
	d.body["tools"] = list(n, func(i int) object {
		properties := members(5, func(int) any { return object{"type": "string"} })
		tool := object{
			"name":        fmt.Sprintf("tool%0*d", d.near(256)-len("tool"), i),
			"description": d.words(20),
			"parameters":  object{"type": "object", "properties": properties},
		}
		switch d.route {
		case chat:
			tool = object{"function": tool}
		case messages:
			return object{"name": tool["name"], "description": tool["description"], "input_schema": tool["parameters"]}
		}
		tool["type"] = "function"
		return tool
	})
}
