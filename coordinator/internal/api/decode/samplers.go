package decode

import (
	"math"
	"slices"
	"strings"

	"github.com/lockstep/lockstep/coordinator/internal/api/field"
	"github.com/lockstep/lockstep/internal/wire"
)

// readLlamaSampling applies llama-server's own sampling fields, after those that it shares with vLLM.
func readLlamaSampling(body field.Object, p *wire.Params, context int) {
	repeat := body.Get("repeat_penalty")
	switch penalty := readPositive(repeat, p.RepetitionPenalty, 100); {
	case !body.Get("repetition_penalty").Present():
		p.RepetitionPenalty = penalty
	case penalty != 1 && penalty != p.RepetitionPenalty:
		repeat.Refuse("differs from repetition_penalty; send one of them")
	}
	if v := body.Get("samplers"); !v.IsEmpty() {
		applySamplers(v, p)
	}
	window := body.Get("repeat_last_n")
	switch tokens := window.Int(-1, -1, math.MaxInt32); {
	case tokens == 0:
		turnOffPenalties(p)
	case tokens > 0 && tokens < context && p.NeedsHistory():
		window.Refuse("is not supported beside a penalty, which always counts the whole context; use -1")
	}
}

func turnOffPenalties(p *wire.Params) {
	p.RepetitionPenalty = 1
	p.FrequencyPenalty = 0
	p.PresencePenalty = 0
}

// samplerSpellings has each sampler's name, its letter, and its other names.
var samplerSpellings = [][]string{
	{"penalties", "e"}, {"top_k", "k"}, {"top_p", "p", "nucleus"}, {"min_p", "m"}, {"temperature", "t", "temp"}, {"infill", "i"},
	// These do nothing, because the fields that would turn them on are refused.
	{"dry", "d"}, {"top_n_sigma", "s"}, {"typ_p", "y", "typ", "typical", "typical_p"}, {"xtc", "x"}, {"adaptive_p", "a"},
}

// SamplerOrder is the order in which samplers are always applied.
var SamplerOrder = []string{"penalties", "temperature", "min_p", "top_k", "top_p"}

// samplerOrders are the orders that a list may have. The second is llama-server's default, which means no choice.
var samplerOrders = [][]string{SamplerOrder, {"penalties", "top_k", "top_p", "min_p", "temperature"}}

// applySamplers turns off the samplers that a list leaves out.
func applySamplers(v field.Value, p *wire.Params) {
	listed := readSamplers(v)
	if !slices.Contains(listed, "penalties") {
		turnOffPenalties(p)
	}
	if !slices.Contains(listed, "top_k") {
		p.TopK = 0
	}
	if !slices.Contains(listed, "top_p") {
		p.TopP = 1
	}
	if !slices.Contains(listed, "min_p") {
		p.MinP = 0
	}
	if !slices.Contains(listed, "temperature") {
		p.Temperature = 1
	}
	isActive := map[string]bool{
		"penalties": p.NeedsHistory(), "top_k": p.TopK > 0, "top_p": p.TopP < 1, "min_p": p.MinP > 0, "temperature": p.Temperature != 1,
	}
	if slices.Contains(listed, "infill") {
		// That sampler keeps the few tokens whose probability is above 0.2. It needs their text, which ranks do not have.
		p.Temperature = 0
	}
	active := slices.DeleteFunc(listed, func(name string) bool { return !isActive[name] })
	if !slices.ContainsFunc(samplerOrders, func(order []string) bool { return isInOrder(active, order) }) {
		v.Refuse("has an order that is not supported; use %s", strings.Join(SamplerOrder, ", "))
	}
}

func isInOrder(names, order []string) bool {
	return slices.IsSortedFunc(names, func(a, b string) int { return slices.Index(order, a) - slices.Index(order, b) })
}

// readSamplers takes a list of names or a string of letters.
func readSamplers(v field.Value) (names []string) {
	const most = 32
	var spellings []string
	if v.IsString() {
		spellings = strings.SplitN(v.Text(), "", most)
	} else {
		spellings = v.Texts(most)
	}
	for _, spelling := range spellings {
		spelling = strings.ReplaceAll(spelling, "-", "_")
		i := slices.IndexFunc(samplerSpellings, func(known []string) bool { return slices.Contains(known, spelling) })
		if i < 0 {
			v.Refuse("has %q, which is not the name of a sampler", field.Shorten(spelling))
			return nil
		}
		names = append(names, samplerSpellings[i][0])
	}
	return names
}
