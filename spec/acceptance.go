package spec

const (
	acceptanceClasses = 10
	// An estimate follows about this many of the latest trials, and starts as if it had seen a few.
	acceptanceMemory = 128
	priorTrials      = 4
	// The prior of a drafter that states no probabilities is hopeful, so that it gets tried.
	hopefulAcceptance = 0.7
)

// rates is the acceptance of every drafter, for one kind of request.
type rates struct {
	// The neural drafter's tokens are always classed by their place here, because its drafts are ordered before they exist.
	byDrafter [drafters]acceptance
	// neuralByStated classes the same tokens by the probabilities that the drafter stated, if it did.
	neuralByStated acceptance
}

// of is the chance that token i of a guess is right, if those before it are.
func (r *rates) of(d drafter, g *guess, i int) float64 {
	if d == neuralDrafter && g.stated != nil {
		return r.neuralByStated.of(g, i)
	}
	return r.byDrafter[d].of(g, i)
}

func (r *rates) learn(d drafter, g guess, actual []int32) {
	if d == neuralDrafter && g.stated != nil {
		r.neuralByStated.learn(&g, actual)
		g.stated = nil
	}
	r.byDrafter[d].learn(&g, actual)
}

// acceptance is how often a drafter's token was right, given that those before it were. Tokens are classed by
// the probability that the drafter stated, or by their place in the draft if it states none.
type acceptance [acceptanceClasses]tally

type tally struct{ right, trials float64 }

func (a *acceptance) of(g *guess, i int) float64 {
	class, prior := g.class(i)
	return (a[class].right + priorTrials*prior) / (a[class].trials + priorTrials)
}

// learn compares a guess with the tokens that came. It need not have been sent, so most learning is free.
func (a *acceptance) learn(g *guess, actual []int32) {
	for i := range min(len(g.tokens), len(actual)) {
		class, _ := g.class(i)
		c := &a[class]
		c.right, c.trials = c.right*(1-1.0/acceptanceMemory), c.trials*(1-1.0/acceptanceMemory)+1
		if g.tokens[i] != actual[i] {
			return
		}
		c.right++
	}
}

// guess is what one drafter thinks comes next.
type guess struct {
	tokens []int32
	stated []float32 // that tokens[:i+1] are all right; nil if the drafter does not say
}

func (g *guess) class(i int) (class int, prior float64) {
	if g.stated == nil {
		return min(i, acceptanceClasses-1), hopefulAcceptance
	}
	if prior = float64(g.stated[i]); i > 0 {
		prior /= max(1e-9, float64(g.stated[i-1]))
	}
	// Long drafts live on the difference between 0.9 and 0.99, so the classes are finer there.
	for class < acceptanceClasses-1 && prior > statedClasses[class] {
		class++
	}
	return class, prior
}

var statedClasses = [acceptanceClasses - 1]float64{0.15, 0.3, 0.45, 0.6, 0.72, 0.82, 0.9, 0.95, 0.98}
