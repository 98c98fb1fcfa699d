package generate

import (
	"cmp"
	"errors"
	"slices"
	"strings"

	"github.com/lockstep/lockstep/coordinator/internal/budget"
	"github.com/lockstep/lockstep/coordinator/internal/grammar"
	"github.com/lockstep/lockstep/coordinator/internal/ledger"
	"github.com/lockstep/lockstep/internal/report"
)

const (
	// A request's grammars are compiled at once until they pass one of these, and in turns after that.
	quickSourceBytes = 16 << 10
	quickEffort      = 4 * grammar.Light
	// This much work on the first mask takes about two milliseconds.
	quickMaskWork = 200_000
)

// compiler builds one request's grammar.
type compiler struct {
	payer
	vocabulary *vocabulary

	sentBytes int
	spent     grammar.Effort
}

// start returns the state before a reply's first token, or nil if the reply is free.
func (c *compiler) start(r *Request, s *shape) (*grammar.State, error) {
	if !s.holdsAnswer() && s.budget == nil {
		return nil, nil
	}
	account := ledger.From(c.ctx)
	account.Begin(report.Grammar)
	defer account.End()
	answer, err := c.answer(r, s)
	if err != nil {
		return nil, err
	}
	if len(c.vocabulary.endTokens) == 0 {
		return nil, s.budgetField.errorf("needs an end-of-sequence token, and this model has none")
	}
	state := s.start(c.vocabulary.forMasks(), answer)
	// A pattern or a choice is for the new text alone, but JSON that a message has begun must be finished.
	if answer != nil && s.answer != "" && (s.format == nil || s.format.Kind != Regex && s.format.Kind != OneOf) {
		if state, err = c.resume(state, s.answer, r.Input.Conversation.Field); err != nil {
			return nil, err
		}
	}
	return &state, c.prepareMask(&state)
}

// answer returns the grammar of what follows the thinking, or nil if that is free.
func (c *compiler) answer(r *Request, s *shape) (_ *grammar.Grammar, err error) {
	if !s.holdsAnswer() {
		return nil, nil
	}
	var content, calls *grammar.Grammar
	owner := s.budgetField
	if s.format != nil {
		owner = s.format.Owner
		content, err = c.compile(s.format)
	}
	if s.holdsCalls() && err == nil {
		owner = s.tools.Field
		calls, err = callsGrammar(c, s)
	}
	if err := cmp.Or(err, c.check(r, owner)); err != nil {
		return nil, err
	}
	return s.join(content, calls), nil
}

// resume takes a state over the text of a continued message. If the grammar forbids that, it holds only what follows.
func (c *compiler) resume(start grammar.State, text string, f Field) (grammar.State, error) {
	const bytesInATurn = 1024
	state := start
	for piece := range slices.Chunk([]byte(text), bytesInATurn) {
		var isAllowed bool
		if err := c.cores.Do(c.ctx, func() { state, isAllowed = state.After(string(piece)) }); err != nil || !isAllowed {
			return start, err
		}
		if state.Bytes() > state.Room(1) {
			return start, f.errorf("ends with a message that nests too deep for its grammar to be followed")
		}
	}
	return state, c.account.Reserve(int64(state.Bytes()+len(text)), "following its grammar")
}

// check refuses what cannot come with a grammar.
func (c *compiler) check(r *Request, owner Field) error {
	const conflict = "cannot come with %s, whose grammar decides where the reply ends"
	switch {
	case r.IgnoresEOS:
		return r.Fields.IgnoresEOS.errorf(conflict, owner)
	case r.MinTokens > 0:
		return r.Fields.MinTokens.errorf(conflict, owner)
	case c.vocabulary.tokenizer != nil && len(c.vocabulary.endTokens) == 0:
		return owner.errorf("needs an end-of-sequence token, and this model has none")
	}
	return c.vocabulary.need(owner)
}

// prepareMask computes the first mask, which the state keeps, so that the engine does not do so out of turn.
func (c *compiler) prepareMask(state *grammar.State) error {
	walk := grammar.Walk{State: *state}
	if walk.Run(&grammar.Allowance{Left: quickMaskWork}) {
		return nil
	}
	return c.cores.Do(c.ctx, func() { walk.Run(nil) })
}

// compile tries ever larger efforts, because only compiling shows what a short source costs.
func (c *compiler) compile(constraint *Constraint) (g *grammar.Grammar, err error) {
	c.sentBytes += constraint.SentBytes
	if c.sentBytes > grammar.MaxSchemaBytes {
		return nil, constraint.Field.errorf("takes the request's schemas over the limit of %d KiB", grammar.MaxSchemaBytes>>10)
	}
	for _, effort := range []grammar.Effort{grammar.Light, grammar.Full / 4, grammar.Full} {
		if g, err = c.try(constraint, effort); !errors.Is(err, grammar.ErrNeedsMore) {
			break
		}
	}
	return g, err
}

func (c *compiler) try(constraint *Constraint, effort grammar.Effort) (g *grammar.Grammar, err error) {
	const purpose = "compiling its grammar"
	cost := budget.Cost{Purpose: purpose}
	if c.sentBytes > quickSourceBytes || c.spent+effort > quickEffort {
		cost.IsSlow = true
		cost.ScratchBytes = effort.Bytes(constraint.SentBytes)
	}
	var spent grammar.Effort
	err = c.spend(cost, func() (err error) {
		g, spent, err = build(constraint, effort)
		if err != nil && !errors.Is(err, grammar.ErrNeedsMore) {
			return constraint.Field.errorf("cannot be enforced: %v", err)
		}
		return err
	})
	c.spent += spent
	if err != nil {
		return nil, err
	}
	// The grammar keeps its nodes, and parts of its source.
	return g, c.account.Reserve(spent.Bytes(0)+int64(constraint.SentBytes), purpose)
}

// build copies the texts that a grammar may keep, so that it does not keep the body that they are a part of.
func build(constraint *Constraint, effort grammar.Effort) (*grammar.Grammar, grammar.Effort, error) {
	if constraint.notation != nil {
		return buildInNotation(constraint, effort)
	}
	switch constraint.Kind {
	case AnyObject:
		return grammar.JSONObject(), 0, nil
	case EmptyObject:
		return grammar.Literal("{}"), 0, nil
	case Schema:
		return effort.JSONSchema(constraint.Source)
	case Regex:
		return effort.Regex(strings.Clone(constraint.Source))
	default:
		// A list of texts makes at most a node for each of its bytes.
		g, err := grammar.Choice(cloneAll(constraint.Options))
		return g, grammar.Effort(constraint.SentBytes), err
	}
}
