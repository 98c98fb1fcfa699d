package spec

import (
	"cmp"
	"slices"
	"time"
)

const (
	// Drafts must promise this much more than a plain step, because the estimates are noisy.
	leastGain = 1.02
	// No measured cost has made a token pay that is less likely than this.
	leastChance = 0.04
)

// Costs holds the measured cost of steps, for one copy of a model on one machine. The zero value knows nothing.
type Costs struct {
	step, round  curve
	probeSeconds float64 // saved up
}

// ObserveStep learns from a step that drew for all of its tokens. Its size is its work, with each token counted as in PolicyConfig.PerPosition.
func (c *Costs) ObserveStep(size float64, took time.Duration) {
	c.step.observe(size, took.Seconds())
	c.probeSeconds += probeShare * took.Seconds()
}

// ObserveRound learns from one pass of the neural drafter, which guesses one token for each of its sequences.
func (c *Costs) ObserveRound(tokens int, took time.Duration) {
	c.round.observe(float64(tokens), took.Seconds())
}

// flatCosts are those of a machine on which all steps last equally long, and the neural drafter takes no time.
func flatCosts() *Costs { return &Costs{step: curve{points: []point{{0, 1}, {1, 1}}}} }

// offer is one token of a sequence's guess.
type offer struct {
	q      *Stream
	length int     // of the draft that it ends
	chance float64 // that the whole of that is right
	size   float64
}

func (p *Policy) size(q *Stream) float64 { return 1 + p.cfg.PerPosition*float64(q.length) }

// Turn is a stream to which the next step gives a token.
type Turn struct {
	Stream *Stream
	// Room is the longest draft that could be of use.
	Room int
	// Unseen counts the known tokens that a draft model would have to compute first.
	Unseen int
	// Allow says how many leading tokens of a guess a step can check. Nil allows all.
	Allow func(guess []int32) int

	// Choose sets Draft to the tokens that the step is to check. They are valid until the stream's next Advance.
	Draft []int32
	// Choose sets Ahead to the number of tokens that the neural drafter is to guess after the step.
	Ahead int
	// Choose sets LeastProb to the probability of its guess so far below which that drafter should stop early.
	LeastProb float32
}

// Choose sets each turn's Draft and Ahead. It drafts nothing until costs has observed some steps.
func (p *Policy) Choose(costs *Costs, turns []Turn) {
	for _, turn := range turns {
		q := turn.Stream
		q.room, q.unseen, q.allow = turn.Room, turn.Unseen, turn.Allow
		p.streams = append(p.streams, q)
	}
	p.choose(cmp.Or(p.assumed, costs), p.streams)
	for i, q := range p.streams {
		turns[i].Draft, turns[i].Ahead, turns[i].LeastProb = q.draft, q.ahead, q.leastProb
	}
	clear(p.streams)
	clear(p.offers)
	p.streams = p.streams[:0]
}

func (p *Policy) choose(costs *Costs, streams []*Stream) {
	var size float64
	for _, q := range streams {
		q.draft, q.ahead, q.leastProb = nil, 0, 0
		size += p.size(q)
	}
	if len(streams) == 0 || len(streams) > p.cfg.MaxStreams || !costs.step.known() {
		return
	}
	base := costs.step.plainStep(size, len(streams))
	p.offers = p.offers[:0]
	if p.lookups != nil {
		p.lookups.beginStep()
	}
	for _, q := range streams {
		p.offer(q)
	}
	// All guessed tokens are sorted by their chance of acceptance per unit of cost, and the best are taken. Within one
	// stream the chance only falls, so the tokens taken are always a prefix of its guess.
	slices.SortStableFunc(p.offers, func(a, b offer) int { return cmp.Compare(b.chance/b.size, a.chance/a.size) })
	tokens := float64(len(streams))
	taken, bestRate := 0, leastGain*tokens/base.seconds
	for i, o := range p.offers {
		tokens, size = tokens+o.chance, size+o.size
		if rate := tokens / costs.step.grown(base, size); rate > bestRate {
			taken, bestRate = i+1, rate
		}
	}
	for _, o := range p.offers[:taken] {
		o.q.draft = o.q.guesses[o.q.chosen].tokens[:o.length]
	}
	if p.cfg.NeuralTokens > 0 {
		p.chooseAhead(costs, streams, base)
	}
}

// offer adds the tokens of the sequence's most promising guess.
func (p *Policy) offer(q *Stream) {
	if p.lookups != nil && !q.lookedUp {
		q.guesses[suffixDrafter] = p.lookups.guess(q, min(q.room, p.cfg.SuffixTokens))
		q.lookedUp = true
	}
	first := len(p.offers)
	q.expected = 0
	for d := range drafters {
		g := &q.guesses[d]
		usable := min(len(g.tokens), q.room)
		if q.allow != nil && usable > 0 {
			usable = q.allow(g.tokens[:usable])
		}
		// The offers of the best guess so far lie from first to rival. This guess's follow them, and the worse of the two are cut out.
		rival, chance, expected := len(p.offers), 1.0, 0.0
		for i := range usable {
			chance *= q.acceptance.of(d, g, i)
			if chance < leastChance {
				break
			}
			p.offers = append(p.offers, offer{q, i + 1, chance, p.size(q)})
			expected += chance
		}
		if expected > q.expected {
			q.chosen, q.expected = d, expected
			p.offers = slices.Delete(p.offers, first, rival)
		} else {
			p.offers = p.offers[:rival]
		}
	}
}
