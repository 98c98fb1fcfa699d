package dispatch

import "github.com/lockstep/lockstep/coordinator/internal/grammar"

// These bound the work that grammars do on the loop in one turn, in the units of grammar.Allowance.
const (
	grammarWorkPerSequence = 40_000
	grammarWorkPerRequest  = 80_000
	grammarWorkPerTurn     = 200_000
)

// grammars rations the loop's time between grammars. Most tokens cost next to nothing, and need no other goroutine.
type grammars struct {
	out  *outbox
	turn int
	work int
}

func (g *grammars) endTurn() {
	g.turn++
	g.work = 0
}

// within runs work with the allowance that a request has left, and charges it for what was used.
func (g *grammars) within(j *Job, work func(*grammar.Allowance)) {
	if j.grammarTurn != g.turn {
		j.grammarTurn = g.turn
		j.grammarWork = 0
	}
	granted := max(0, min(grammarWorkPerSequence, grammarWorkPerRequest-j.grammarWork, grammarWorkPerTurn-g.work))
	allowance := grammar.Allowance{Left: granted}
	work(&allowance)
	j.grammarWork += granted - allowance.Left
	g.work += granted - allowance.Left
}

// walk takes a sequence's grammar over new tokens. If that costs too much, the sequence is held and the walk is sent out.
func (g *grammars) walk(q *sequence, tokens []int32) (walk *grammar.Walk, done bool) {
	walk = &grammar.Walk{State: *q.grammar, Tokens: tokens, WantsForced: q.drafts != nil}
	g.within(q.job, func(allowance *grammar.Allowance) { done = walk.Run(allowance) })
	if !done {
		q.Hold()
		g.out.emit(WalkGrammar{q.job, q.Rank().Index, walk})
	}
	return walk, done
}

// masksAlong has the mask after each token of a guess, as far as the grammar allows the tokens and the allowance goes.
func (g *grammars) masksAlong(q *sequence, guess []int32) (masks [][]byte) {
	g.within(q.job, func(allowance *grammar.Allowance) { masks = q.grammar.MasksAlong(guess, allowance) })
	return masks
}

// advance gives a sequence its next state. If the request's states have outgrown what is paid for, it asks for more,
// and for a quarter on top so that this is rare.
func (g *grammars) advance(q *sequence, next grammar.State) {
	j := q.job
	j.grammarBytes += next.Bytes() - q.grammar.Bytes()
	*q.grammar = next
	if j.grammarBytes > j.paidGrammarBytes {
		more := j.grammarBytes + j.grammarBytes/4 - j.paidGrammarBytes
		j.paidGrammarBytes += more
		g.out.emit(GrammarsGrew{j, more})
	}
}

// release drops the state of a sequence that has finished, which leaves its room to the request's others.
func (g *grammars) release(q *sequence) {
	if q.grammar != nil {
		q.job.grammarBytes -= q.grammar.Bytes() - q.asked().Grammar.Bytes()
		q.grammar = nil
	}
}
