package report

import "math"

// noise is how much a figure varies from round to round, as a share of itself. It is pooled over levels, each of which has few rounds.
type noise struct {
	squares float64
	// freedom is the number of degrees of freedom. It is zero if no level was measured twice.
	freedom int
}

// leastNoise keeps a few rounds that happen to agree from proving a tiny difference.
const leastNoise = 0.01

// add takes in the undisturbed rounds of some levels.
func (n *noise) add(levels []Level, m metric) {
	for _, level := range levels {
		var logs []float64
		sum := 0.0
		for _, round := range undisturbed(level.rounds()) {
			if value, ok := m(&Level{Figures: round}); ok && value > 0 {
				logs = append(logs, math.Log(value))
				sum += math.Log(value)
			}
		}
		for _, log := range logs {
			deviation := log - sum/float64(len(logs))
			n.squares += deviation * deviation
		}
		n.freedom += max(0, len(logs)-1)
	}
}

// margin is the logarithm of the ratio by which chance can set two levels apart, with 95% confidence. It is zero if the noise is not known.
func (n noise) margin(a, b *Level) float64 {
	if n.freedom == 0 {
		return 0
	}
	deviation := max(math.Sqrt(n.squares/float64(n.freedom)), leastNoise)
	return studentT(n.freedom) * deviation * math.Sqrt(a.varianceShare()+b.varianceShare())
}

// varianceShare is the variance of a level's median over that of one round. From three rounds on, a median varies more than a mean.
func (l *Level) varianceShare() float64 {
	rounds := float64(max(1, l.soundRounds()))
	if rounds < 3 {
		return 1 / rounds
	}
	return 1.4 / rounds
}

// studentT is the two-sided 95% point of Student's distribution, within 1%.
func studentT(freedom int) float64 {
	if freedom <= 3 {
		return []float64{12.71, 4.30, 3.18}[freedom-1]
	}
	n := float64(freedom)
	return 1.96 + 2.37/n + 3.5/(n*n)
}
