package spec

import "slices"

const (
	// While the neural drafter does not pay, this share of the time goes to finding out whether it does now.
	probeShare = 0.005
	// A draft model's catching up must pay for itself within this many tokens.
	paybackTokens = 64
	// A drafter that stops when it is unsure may go on for as long as a guess that is this likely would pay.
	sureChance = 0.7
)

// lookahead prices neural guesses for some of a step's streams.
type lookahead struct {
	costs   *Costs
	base    plainStep // the step without drafts
	streams int
	wanting []*Stream
	size    float64 // of one token of each wanting stream
}

// seconds is the cost of k guesses for each wanting stream, with the step that checks them.
func (l *lookahead) seconds(k int) float64 {
	rounds := float64(k) * l.costs.round.at(float64(len(l.wanting)))
	return rounds + l.costs.step.grown(l.base, l.base.size+float64(k)*l.size)
}

// rate is the expected tokens a second with k guesses.
func (l *lookahead) rate(k int) float64 {
	tokens := float64(l.streams)
	for _, q := range l.wanting {
		tokens += q.neuralGain(k)
	}
	return tokens / l.seconds(k)
}

// best is the number of guesses with the highest rate.
func (l *lookahead) best(most int) (ahead int) {
	bestRate := leastGain * l.rate(0)
	for k := 1; k <= most; k++ {
		if rate := l.rate(k); rate > bestRate {
			ahead, bestRate = k, rate
		}
	}
	return ahead
}

// breakEven is the chance that each guess after the first from, up to the first to, needs in order to keep up a rate.
func (l *lookahead) breakEven(from, to int, rate float64) float64 {
	return rate * (l.seconds(to) - l.seconds(from)) / float64((to-from)*len(l.wanting))
}

// chooseAhead decides how far the neural drafter guesses for the step after this one. That is paid for now,
// before the suffix drafts of that step are known, so a sequence whose suffix drafts are doing well is left out.
func (p *Policy) chooseAhead(costs *Costs, streams []*Stream, base plainStep) {
	l := lookahead{costs: costs, base: base, streams: len(streams)}
	for _, q := range streams {
		doingWell := q.chosen != neuralDrafter && q.expected > q.neuralGain(p.cfg.NeuralTokens)+1
		if !doingWell && p.roomAhead(q) > 0 {
			l.wanting = append(l.wanting, q)
			l.size += p.size(q)
		}
	}
	if len(l.wanting) == 0 {
		return
	}
	ahead := l.best(p.cfg.NeuralTokens)
	if ahead == 0 {
		costs.probe(slices.MinFunc(l.wanting, func(a, b *Stream) int { return a.unseen - b.unseen }))
		return
	}
	rate := l.rate(ahead)
	leastProb := float32(l.breakEven(0, ahead, rate))
	// Several streams share their rounds, so the surest of them would make all the others wait.
	furthest := ahead
	for len(streams) == 1 && furthest < p.cfg.NeuralTokens && l.breakEven(furthest, furthest+1, rate) < sureChance {
		furthest++
	}
	savedPerToken := 1/l.rate(0) - 1/rate
	for _, q := range l.wanting {
		catchUp := costs.round.cautiousAt(float64(1+q.unseen)) - costs.round.at(1)
		if catchUp > savedPerToken*float64(min(q.room, paybackTokens)) {
			continue
		}
		q.ahead = min(ahead, p.roomAhead(q))
		if q.guesses[neuralDrafter].stated != nil {
			q.ahead, q.leastProb = min(furthest, p.roomAhead(q)), leastProb
		}
	}
}

// roomAhead is how many guesses are sure to fit, even if the whole of this step's draft is accepted.
func (p *Policy) roomAhead(q *Stream) int {
	return min(q.room, p.cfg.NeuralContext-q.length) - len(q.draft) - 1
}

// neuralGain is how many of k neural guesses are expected to be accepted.
func (q *Stream) neuralGain(k int) (gain float64) {
	chance := 1.0
	for i := range k {
		chance *= q.acceptance.of(neuralDrafter, &guess{}, i)
		gain += chance
	}
	return gain
}

// probe asks for one guess once enough time is saved up. It teaches the acceptance even if no step checks it.
func (c *Costs) probe(q *Stream) {
	if seconds := c.round.cautiousAt(float64(1 + q.unseen)); c.probeSeconds >= seconds {
		q.ahead, c.probeSeconds = 1, 0
	}
}
