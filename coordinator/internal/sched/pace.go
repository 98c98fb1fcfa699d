package sched

import "time"

const (
	// A step aims to last no longer than this, so that streams keep flowing beside a long prompt,
	streamingStep = 200 * time.Millisecond
	// or than this with no stream to hold up, so that arrivals and cancellations are seen soon.
	prefillStep = 600 * time.Millisecond
	// Smaller steps are bound by reading the weights, and say little about the cost of a token.
	minMeasuredTokens = 16
	unmeasuredWork    = 128
	// Streams get about this long of a step before a request's further choices take turns. They always get the work of
	// minStreamWork tokens, because a smaller step would compute each token more slowly.
	streamsTime          = 300 * time.Millisecond
	minStreamWork        = 64
	unmeasuredStreamWork = 256
	// A pipeline gets its backlog in about this many steps per stage, so that all stages work most of the time.
	stepsPerStage     = 4
	minPipelineTokens = 48
)

// Pace turns the measured cost of steps into the next step's budget.
type Pace struct {
	MaxTokens int
	Stages    int
	// PerPosition and PerScore are as in Budget.
	PerPosition, PerScore float64

	secondsPerWork float64
}

// Observe learns from a step that took this long from its turn to its result.
func (p *Pace) Observe(step *Step, took time.Duration) {
	if step.Tokens < minMeasuredTokens {
		return
	}
	measured := took.Seconds() / (step.Work(p.PerPosition) + p.PerScore*float64(step.scores))
	if p.secondsPerWork == 0 {
		p.secondsPerWork = measured
	}
	// One step that was descheduled must not shrink those that follow by much.
	p.secondsPerWork += (min(measured, 2*p.secondsPerWork) - p.secondsPerWork) / 4
}

// Cost is how long computing n tokens from a position takes, if that has been measured.
func (p *Pace) Cost(start, n int) (cost time.Duration, measured bool) {
	return time.Duration(work(start, n, p.PerPosition) * p.secondsPerWork * float64(time.Second)), p.secondsPerWork > 0
}

// Budget is that of the scheduler's next step.
func (p *Pace) Budget(s *Scheduler) Budget {
	streams, backlog := s.Backlog()
	b := Budget{
		Tokens: p.MaxTokens, Streams: p.MaxTokens, StreamWork: unmeasuredStreamWork, Work: unmeasuredWork,
		PerPosition: p.PerPosition, PerScore: p.PerScore,
	}
	if p.secondsPerWork > 0 {
		aim := prefillStep
		if streams > 0 {
			aim = streamingStep
		}
		b.StreamWork = max(streamsTime.Seconds()/p.secondsPerWork, minStreamWork)
		// However slow the machine, prompts get as much of a step as the streams take.
		b.Work = max(aim.Seconds()/p.secondsPerWork, min(float64(streams), b.StreamWork))
	}
	if p.Stages > 1 {
		b.Streams = max(1, (streams+p.Stages-1)/p.Stages)
		b.Tokens = min(b.Tokens, b.Streams+max(minPipelineTokens, backlog/(stepsPerStage*p.Stages)))
	}
	return b
}
