package generate

import (
	"cmp"
	"errors"
	"slices"
	"strings"

	"github.com/lockstep/lockstep/coordinator/internal/api/reply"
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
	callFormat *reply.CallFormat

	sentBytes int
	spent     grammar.Effort
}

// start returns the state before a reply's first token, or nil if the reply is free. It also reports whether the
// grammar fixes the whole reply, rather than only the calls within free text.
func (c *compiler) start(r *Request, tools *Tools) (state *grammar.State, isWhole bool, err error) {
	isStrict := slices.ContainsFunc(tools.Callable, func(t Tool) bool { return t.Arguments != nil })
	hasCalls := tools.Choice == SomeTool || tools.Choice == MaybeTool && (isStrict || r.Format != nil)
	if !hasCalls && r.Format == nil {
		return nil, false, nil
	}
	account := ledger.From(c.ctx)
	account.Begin(report.Grammar)
	defer account.End()
	var answer, calls *grammar.Grammar
	var owner Field
	if r.Format != nil {
		owner = r.Format.Owner
		answer, err = c.compile(r.Format)
	}
	if hasCalls && err == nil {
		owner = tools.Field
		calls, err = callsGrammar(c, tools)
	}
	if err := cmp.Or(err, c.check(r, owner)); err != nil {
		return nil, false, err
	}
	g := answer
	switch {
	case tools.Choice == SomeTool:
		g = calls
	case hasCalls && answer != nil:
		g = grammar.Alternatives(answer, calls)
	case hasCalls:
		g = amidText(calls, c.callFormat)
	}
	state = new(c.vocabulary.forMasks().Start(g))
	return state, tools.Choice == SomeTool || answer != nil, c.prepareMask(state)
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
	if constraint.elements != nil {
		return buildElements(constraint, effort)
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
