package sample

import (
	"math/bits"
	"slices"

	"github.com/lockstep/lockstep/internal/layout"
)

// adjust applies a row's masks, bias and penalties, in that order, to the logits of a run of ids.
// It returns the logits themselves if there are none to apply, and otherwise w.logits.
func (w *scratch) adjust(row *Row, ids layout.Span, logits []float32) []float32 {
	p := row.Params
	if row.Allowed == nil && len(row.Banned) == 0 && len(p.Bias) == 0 && !p.NeedsHistory() {
		return logits
	}
	x := w.logits[:len(logits)]
	copy(x, logits)
	if row.Allowed != nil {
		mask(x, row.Allowed[min(ids.From/8, len(row.Allowed)):]) // a run starts at a whole block
	}
	for _, id := range row.Banned {
		if ids.Has(int(id)) {
			x[int(id)-ids.From] = minusInfinity
		}
	}
	for _, bias := range p.Bias {
		if ids.Has(int(bias.Token)) {
			x[int(bias.Token)-ids.From] += bias.Value
		}
	}
	if p.NeedsHistory() {
		w.penalize(x, ids, row)
	}
	return x
}

// mask also forbids the tokens past the end of allowed: a model's vocabulary can be padded beyond its tokenizer's.
func mask(x []float32, allowed []byte) {
	n := min(len(x)/8, len(allowed))
	var none [8]float32
	for i := range none {
		none[i] = minusInfinity
	}
	for i, set := range allowed[:n] {
		eight := (*[8]float32)(x[8*i:])
		if set == 0 {
			*eight = none
			continue
		}
		for unset := ^set; unset != 0; unset &= unset - 1 {
			eight[bits.TrailingZeros8(unset)] = minusInfinity
		}
	}
	for i := 8 * n; i < len(x); i++ {
		if !allows(allowed, i) {
			x[i] = minusInfinity
		}
	}
}

func allows(allowed []byte, id int) bool { return id/8 < len(allowed) && allowed[id/8]>>(id%8)&1 != 0 }

// penalize counts the prompt and the output for repetition, and the output alone for frequency and presence.
func (w *scratch) penalize(x []float32, ids layout.Span, row *Row) {
	// seen has 1 for a token that occurs at all, and 2 more for each time that it was output.
	for position, id := range row.History {
		if ids.Has(int(id)) {
			w.seen[int(id)-ids.From] |= 1
			if position >= row.PromptLen {
				w.seen[int(id)-ids.From] += 2
			}
		}
	}
	p := row.Params
	for _, id := range row.History {
		i := int(id) - ids.From
		if !ids.Has(int(id)) || w.seen[i] == 0 {
			continue
		}
		switch {
		case p.RepetitionPenalty == 0:
		case x[i] > 0:
			x[i] /= p.RepetitionPenalty
		default:
			x[i] = float32(x[i] * p.RepetitionPenalty)
		}
		if outputs := w.seen[i] / 2; outputs > 0 {
			x[i] = x[i] - float32(p.FrequencyPenalty*float32(outputs)) - p.PresencePenalty
		}
		w.seen[i] = 0
	}
}

func (r *Row) firstAllowed(vocab int) int {
	for id := range vocab {
		if (r.Allowed == nil || allows(r.Allowed, id)) && !slices.Contains(r.Banned, int32(id)) {
			return id
		}
	}
	return 0
}
