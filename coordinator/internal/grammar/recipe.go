package grammar

import (
	"bytes"
	"encoding/gob"
	"errors"
	"fmt"
	"slices"
)

// operation names a function that makes a grammar. Coordinators of different releases exchange these, so they stay.
type operation string

const (
	schemaOp       operation = "schema"
	elementsOp     operation = "elements"
	bareKeysOp     operation = "bare keys"
	regexOp        operation = "regex"
	choiceOp       operation = "choice"
	literalOp      operation = "literal"
	withoutOp      operation = "without"
	sequenceOp     operation = "sequence"
	alternativesOp operation = "alternatives"
	repeatOp       operation = "repeat"
)

// instruction is one call of such a function. Parts numbers earlier instructions, from 1.
type instruction struct {
	Op          operation
	Texts       []string
	Least, Most int
	Parts       []int
}

// start is how a state was made that has taken no token.
type start struct {
	grammar *Grammar
	budget  *Budget
	// written has the texts that were given to After.
	written []string
}

func (s start) after(text string) *start {
	s.written = append(slices.Clip(s.written), text)
	return &s
}

// Recipe says how another process makes the same state. It is much smaller than the state, which has cycles and is
// partly built only when it is reached.
type Recipe struct {
	Instructions []instruction
	// Root and Then number instructions, and are zero for no grammar.
	Root, Then int
	Budget     *budgetRecipe
	Written    []string
	// Effort is what compiling has taken.
	Effort Effort
}

type budgetRecipe struct {
	Open, Close string
	IsOpen      bool
	Tokens      int
}

// Recipe encodes a state that has taken no token.
func (s State) Recipe() []byte {
	from, numbers := s.at.start, map[*Grammar]int{}
	r := Recipe{Written: from.written}
	r.Root = r.add(from.grammar, numbers)
	if b := from.budget; b != nil {
		r.Budget = &budgetRecipe{b.Open, b.Close, b.IsOpen, b.Tokens}
		r.Then = r.add(b.Then, numbers)
	}
	var encoded bytes.Buffer
	if err := gob.NewEncoder(&encoded).Encode(&r); err != nil {
		panic(err)
	}
	return encoded.Bytes()
}

func (r *Recipe) add(g *Grammar, numbers map[*Grammar]int) int {
	if g == nil || numbers[g] > 0 {
		return numbers[g]
	}
	made := g.origin
	for _, part := range g.parts {
		made.Parts = append(made.Parts, r.add(part, numbers))
	}
	if g.parts == nil {
		r.Effort += Effort(g.work)
	}
	r.Instructions = append(r.Instructions, made)
	numbers[g] = len(r.Instructions)
	return numbers[g]
}

// ReadRecipe decodes what State.Recipe has written.
func ReadRecipe(encoded []byte) (*Recipe, error) {
	r := new(Recipe)
	return r, gob.NewDecoder(bytes.NewReader(encoded)).Decode(r)
}

var errDamagedRecipe = errors.New("a grammar's recipe is damaged")

// Follow compiles a recipe.
func (v *Vocabulary) Follow(r *Recipe) (State, error) {
	made := []*Grammar{nil}
	for _, step := range r.Instructions {
		g, err := step.run(made)
		if err != nil {
			return State{}, err
		}
		made = append(made, g)
	}
	if min(r.Root, r.Then) < 0 || max(r.Root, r.Then) >= len(made) || r.Root == 0 && r.Budget == nil {
		return State{}, errDamagedRecipe
	}
	var s State
	if b := r.Budget; b == nil {
		s = v.Start(made[r.Root])
	} else {
		s = v.StartThinking(made[r.Root], Budget{b.Open, b.Close, b.IsOpen, b.Tokens, made[r.Then]})
	}
	for _, text := range r.Written {
		s, _ = s.After(text)
	}
	return s, nil
}

func (step instruction) run(made []*Grammar) (g *Grammar, err error) {
	var parts []*Grammar
	for _, number := range step.Parts {
		if number < 1 || number >= len(made) {
			return nil, errDamagedRecipe
		}
		parts = append(parts, made[number])
	}
	switch texts := step.Texts; {
	case step.Op == schemaOp && len(texts) == 1:
		g, _, err = Full.JSONSchema(texts[0])
	case step.Op == elementsOp && len(texts) == 4:
		g, _, err = Full.Elements(texts[0], Elements{texts[1], texts[2], texts[3]})
	case step.Op == bareKeysOp && len(texts) == 2:
		g, _, err = Full.BareKeys(texts[0], texts[1])
	case step.Op == regexOp && len(texts) == 1:
		g, err = Regex(texts[0])
	case step.Op == choiceOp:
		g, err = Choice(texts)
	case step.Op == literalOp && len(texts) == 1:
		g = Literal(texts[0])
	case step.Op == withoutOp:
		g = TextWithout(texts...)
	case step.Op == sequenceOp:
		g = Sequence(parts...)
	case step.Op == alternativesOp:
		g = Alternatives(parts...)
	case step.Op == repeatOp && len(parts) == 1:
		g = Repeat(parts[0], step.Least, step.Most)
	default:
		err = fmt.Errorf("this release knows no grammar of the kind %q: run the same release on all coordinators", step.Op)
	}
	return g, err
}
