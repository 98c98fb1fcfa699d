package grammar

// Walk takes a sequence's grammar over the tokens of one step. It can be stopped by an allowance and go on later,
// on another goroutine.
type Walk struct {
	// State is the state after the tokens taken so far, and Tokens are those that are left.
	State  State
	Tokens []int32
	// WantsForced asks for Forced, as a draft.
	WantsForced bool

	// Once the walk is done, Mask limits the next token. It is nil if the grammar forbids Tokens[0].
	Mask   []byte
	Forced []int32
}

// Run reports whether the walk is done.
func (w *Walk) Run(allowance *Allowance) (done bool) {
	for len(w.Tokens) > 0 {
		next, allowed, known := w.State.tryNext(w.Tokens[0], allowance)
		if !known || !allowed {
			return known
		}
		w.State = next
		w.Tokens = w.Tokens[1:]
	}
	w.Mask = w.State.tryMask(allowance)
	if w.Mask == nil {
		return false
	}
	if w.WantsForced {
		w.Forced = w.State.forcedTokens(allowance)
	}
	return true
}

// Prepare computes the masks along the forced tokens of a finished walk, as far as the allowance goes, so that
// MasksAlong finds them ready.
func (w *Walk) Prepare(allowance *Allowance) { w.State.MasksAlong(w.Forced, allowance) }

// MasksAlong returns the mask after each token of a guess, as far as the grammar allows them and the allowance goes.
func (s State) MasksAlong(guess []int32, allowance *Allowance) (masks [][]byte) {
	for _, token := range guess {
		next, allowed, _ := s.tryNext(token, allowance)
		if !allowed {
			break
		}
		mask := next.tryMask(allowance)
		if mask == nil {
			break
		}
		s = next
		masks = append(masks, mask)
	}
	return masks
}
