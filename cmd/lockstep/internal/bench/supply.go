package bench

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"sort"
	"time"

	"github.com/lockstep/lockstep/cmd/lockstep/internal/bench/report"
	"github.com/lockstep/lockstep/cmd/lockstep/internal/client"
)

// The size of a level when neither --requests nor --duration is given.
const (
	minRequests       = 16
	requestsPerClient = 4
	arrivalSeconds    = 10
)

const unlimited = math.MaxInt

// supply decides which conversations each round sends, and when.
type supply struct {
	*Config
	budget float64 // scales the default request counts down to what a file holds
	next   int     // the first conversation that no server has seen
	passes int     // rounds begun, over all levels
}

// plan is what one round is to send.
type plan struct {
	load         float64
	first, count int
	// isShort says that the workload has fewer conversations than the round should send.
	isShort bool
	seed    uint64
	// arrival is nil for a closed loop.
	arrival func(i int) time.Duration
}

func (s *supply) plan(load float64) plan {
	wanted := s.wanted(load)
	p := plan{load: load, first: s.next, count: min(wanted, s.available()), isShort: s.available() < wanted, seed: s.Seed}
	if s.replays() && !s.Repeat {
		p.seed = rand.New(rand.NewPCG(s.Seed, uint64(s.passes))).Uint64()
	}
	switch s.Axis {
	case report.TraceSpeed:
		p.arrival = func(i int) time.Duration { return s.traceArrival(i, load) }
	case report.RequestRate:
		span := float64(p.count) / load * float64(time.Second)
		p.arrival = randomArrivals(rand.New(rand.NewPCG(s.Seed, uint64(s.passes))), p.count, span, cmp.Or(s.Burstiness, 1))
	}
	return p
}

// advance ends a pass that used so many conversations.
func (s *supply) advance(used int) {
	s.passes++
	if !s.replays() {
		s.next += used
	}
}

// replays reports whether each round starts from the first conversation. A file of lengths does, with new tokens.
func (s *supply) replays() bool {
	return s.Repeat || s.Axis == report.TraceSpeed || s.file() != nil && !s.file().HasText
}

// available is how many conversations a round may take.
func (s *supply) available() int {
	if s.file() == nil || s.Repeat && s.Axis != report.TraceSpeed {
		return unlimited
	}
	return s.Workload.Len() - s.next
}

// wanted is how many conversations a round at this load should send. It is unlimited if only the clock ends the round.
func (s *supply) wanted(load float64) int {
	count, most := cmp.Or(s.Requests, unlimited), unlimited
	if s.replays() {
		most = s.available()
	}
	switch {
	case s.Axis == report.TraceSpeed && s.Duration > 0:
		return min(count, sort.Search(most, func(i int) bool { return s.traceArrival(i, load) >= s.Duration }))
	case s.Axis == report.TraceSpeed:
		return min(count, most)
	case s.Axis == report.RequestRate && s.Duration > 0:
		return min(count, int(math.Ceil(load*s.Duration.Seconds())))
	case s.Duration > 0 || s.Requests > 0:
		return count
	case s.Axis == report.RequestRate:
		return max(1, min(most, int(s.budget*max(minRequests, arrivalSeconds*load))))
	}
	return max(int(load), min(most, int(s.budget*max(minRequests, requestsPerClient*load))))
}

func (s *supply) traceArrival(i int, speed float64) time.Duration {
	return time.Duration(float64(s.Workload.Conversation(0, i).At) / speed)
}

// hasEnoughFor reports whether one more round at each load would get prompts that no server has seen.
func (s *supply) hasEnoughFor(loads []float64) bool {
	if s.replays() || s.file() == nil {
		return !s.resendsText()
	}
	needed := 0.0
	for _, load := range loads {
		if s.wanted(load) != unlimited {
			needed += float64(s.wanted(load))
		} else { // Only the clock ends such a round, so it is taken to need what the average one did.
			needed += 1.5 * float64(s.next) / float64(s.passes)
		}
	}
	return needed <= float64(s.available())
}

func (s *supply) resendsText() bool { return s.replays() && !s.Repeat && s.file().HasText }

// check refuses, before any request, a sweep that would have to repeat prompts or could not fill its clients.
func (s *supply) check() error {
	most := slices.Max(s.Loads)
	switch {
	case s.Axis == report.Concurrency && s.Requests > 0 && float64(s.Requests) < most:
		return fmt.Errorf("--requests %d cannot keep %g clients busy; raise it, or lower --concurrency", s.Requests, most)
	case s.resendsText() && len(s.Loads)*s.Rounds > 1:
		return errors.New("each level would send the trace's text again; run one level, or pass --repeat-prompts")
	case s.replays() || s.available() == unlimited || s.Search || s.wanted(most) == unlimited:
		return nil
	}
	needed := 0
	for ; s.budget > 0.001; s.budget *= 0.95 {
		needed = 0
		for _, load := range s.Loads {
			needed += s.Rounds * s.wanted(load)
		}
		if needed <= s.available() {
			return nil
		}
	}
	return fmt.Errorf("the sweep needs %d prompts or conversations and the workload has %d; ask for fewer, or pass --repeat-prompts", needed, s.available())
}

// checkTraceFits refuses a trace whose requests the server would turn away for their length.
func (s *supply) checkTraceFits(maxLen int) error {
	file := s.file()
	if file == nil || !file.HasLengths || maxLen == 0 {
		return nil
	}
	longest := 0
	for i := range min(s.wanted(slices.Max(s.Loads)), file.Len()) {
		for number, turn := range file.Conversation(0, i).Turns {
			tokens := 0
			if s.Route != client.Embeddings {
				tokens = s.outputLen(turn, i, number)
			}
			for _, span := range turn.Spans {
				tokens += span.Tokens
			}
			longest = max(longest, tokens)
		}
	}
	if longest > maxLen {
		// A power of two keeps a scaled block a whole number of tokens.
		scale := math.Exp2(math.Floor(math.Log2(file.LengthScale() * float64(maxLen) / float64(longest))))
		return fmt.Errorf("the trace has a request of %d tokens and the model takes %d; pass --length-scale %g", longest, maxLen, scale)
	}
	return nil
}
