package arch

import (
	"errors"
	"fmt"
)

// Pooling is how a model that generates nothing turns the states of an input's tokens into one vector.
type Pooling string

// The kinds of pooling. A model that generates has none.
const (
	PoolFirst Pooling = "cls"
	PoolMean  Pooling = "mean"
	PoolLast  Pooling = "last"
)

// Pools reports whether the model gives a vector for each input, instead of generating.
func (c Config) Pools() bool { return c.Pooling != "" }

// NeedsWholeInputs reports whether an input must be computed in one step, with nothing taken from a cache.
// An encoder's tokens see those after them, and a mean needs states that no page keeps.
func (c Config) NeedsWholeInputs() bool { return c.Encoder || c.Pooling == PoolMean }

// PooledRows is how many of the tokens of an input's last chunk must go through the last layer. An encoder counts
// them from the chunk's start, and a decoder from its end.
func (c Config) PooledRows(tokens int) int {
	if c.Pooling == PoolMean || c.Encoder && c.Pooling == PoolLast {
		return tokens
	}
	return 1
}

// VectorSize is the number of values that the model gives for an input.
func (c Config) VectorSize() int {
	if c.Labels > 0 {
		return c.Labels
	}
	return c.Hidden
}

func checkPooling(c Config) error {
	const mostTypes, mostLabels = 1 << 10, 1 << 16
	switch {
	case c.Pools() && c.Pooling != PoolFirst && c.Pooling != PoolMean && c.Pooling != PoolLast:
		return fmt.Errorf("the pooling %.20q is not cls, mean or last", c.Pooling)
	case !c.Pools() && (c.Encoder || c.Labels != 0):
		return errors.New("an encoder or a classifier cannot generate")
	case c.TokenTypes > 0 && !c.Encoder:
		return errors.New("only an encoder can have token types")
	case c.TokenTypes < 0 || c.TokenTypes > mostTypes || c.Labels < 0 || c.Labels > mostLabels:
		return fmt.Errorf("%d token types and %d labels cannot be served", c.TokenTypes, c.Labels)
	case c.Pooling == PoolFirst && !c.Encoder:
		return errors.New("a decoder's first token sees no other, so it cannot be pooled")
	case c.Encoder && (c.RopeTheta != 0 || c.Heads != c.KVHeads || c.Window != 0 || c.LateLayers != 0 || c.HeadNorm ||
		c.Experts != 0 || c.IsRecurrent() || c.GatedAttention):
		return errors.New("an encoder can be served only with learned positions and plain attention")
	}
	return nil
}
