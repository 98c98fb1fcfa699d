package grammar

const (
	// One unit of a derivative's work takes about as long as visiting this many nodes of the vocabulary's trie.
	derivativeWork = 4
	// Starting a mask and taking a token cost about this much, however simple the grammar.
	maskCopyWork = 500
	tokenWork    = 20
)

// Allowance is work that may still be done, in units of about ten nanoseconds. It counts work instead of time, and what
// it cuts short is thrown away, so it never changes a result. A nil Allowance has no limit.
type Allowance struct{ Left int }

func (a *Allowance) covers(work int) bool { return a == nil || work <= a.Left }

func (a *Allowance) spend(work int) {
	if a != nil {
		a.Left -= work
	}
}

func (a *Allowance) deriver() deriver {
	if a == nil {
		return deriver{}
	}
	return deriver{limit: max(1, a.Left/derivativeWork)}
}
