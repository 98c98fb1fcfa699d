package spec

import (
	"math"
	"math/rand/v2"
	"testing"
	"time"
)

var suffixOnly = PolicyConfig{SuffixTokens: 48}

// world is streams on a machine whose steps cost 6 ms, or perToken for each token if that is more, with noise.
// A neural drafter there costs round for each guess and is right with some chance. If it knows its chances, they are
// 0.98 for that share of its guesses and 0.02 for the others, and it states them.
type world struct {
	*rand.Rand
	policy          *Policy
	costs           Costs
	streams         []*Stream
	text            func(stream, position int) int32
	perToken, round time.Duration
	right           float64
	knowsItsChances bool
}

func newWorld(t *testing.T, cfg PolicyConfig, streams int) *world {
	var err error
	w := &world{Rand: rand.New(rand.NewPCG(1, 2)), text: noise, perToken: 700 * time.Microsecond, round: time.Millisecond}
	if w.policy, err = NewPolicy(cfg); err != nil {
		t.Fatal(err)
	}
	for range streams {
		q := w.policy.Start(Tenant{}, []int32{0}, true)
		w.streams = append(w.streams, q)
	}
	return w
}

// noise has few distinct tokens, so that suffixes often match and seldom predict.
func noise(stream, position int) int32 {
	return rand.New(rand.NewPCG(uint64(stream), uint64(position))).Int32N(30)
}

func (w *world) stepCost(tokens int) time.Duration {
	return max(6*time.Millisecond, time.Duration(tokens)*w.perToken)
}

func (w *world) guess(stream int, turn Turn) (tokens []int32, probs []float32) {
	for prob := float32(1); len(tokens) < turn.Ahead && (len(tokens) == 0 || prob >= turn.LeastProb); {
		token, chance := w.text(stream, turn.Stream.length+len(tokens)), w.right
		if w.knowsItsChances {
			if chance = 0.02; w.Float64() < w.right {
				chance = 0.98
			}
			prob *= float32(chance)
			probs = append(probs, prob)
		}
		if w.Float64() > chance {
			token++
		}
		tokens = append(tokens, token)
	}
	return tokens, probs
}

// speedUp runs steps, and compares their tokens a second with those of plain steps.
func (w *world) speedUp(steps int) float64 {
	var gained int
	var spent time.Duration
	for range steps {
		turns := make([]Turn, len(w.streams))
		for i, q := range w.streams {
			turns[i] = Turn{Stream: q, Room: 1000}
		}
		w.policy.Choose(&w.costs, turns)
		size, rounds, guessing := 0, 0, 0
		for i, q := range w.streams {
			tokens := []int32{w.text(i, q.length)}
			for n := 0; n < len(q.draft) && q.draft[n] == tokens[n]; n++ {
				tokens = append(tokens, w.text(i, q.length+n+1))
			}
			size, gained = size+1+len(q.draft), gained+len(tokens)
			w.policy.Advance(q, tokens, len(q.draft), len(tokens)-1)
			guess, probs := w.guess(i, turns[i])
			q.Guessed(guess, probs)
			rounds, guessing = max(rounds, len(guess)), guessing+min(1, q.ahead)
		}
		for range rounds {
			w.costs.ObserveRound(guessing, w.round)
		}
		spent += w.stepCost(size) + time.Duration(rounds)*w.round
		w.costs.ObserveStep(float64(size), time.Duration(float64(w.stepCost(size))*(1+0.1*w.ExpFloat64())))
	}
	return float64(gained) / spent.Seconds() / (float64(len(w.streams)) / w.stepCost(len(w.streams)).Seconds())
}

func TestGuessesThatDoNotPayCostNextToNothing(t *testing.T) {
	for _, streams := range []int{1, 4, 8, 16, 64} {
		for _, config := range []PolicyConfig{suffixOnly, {SuffixTokens: 48, NeuralTokens: 5}} {
			w := newWorld(t, config, streams)
			if w.right = 0.03; w.speedUp(1500) < 0.985 {
				t.Errorf("%d streams with %+v are slower than without speculation", streams, config)
			}
		}
	}
}

func TestDrafterThatStopsWhenUnsureIsFaster(t *testing.T) {
	blind, knowing := newWorld(t, PolicyConfig{NeuralTokens: 5}, 1), newWorld(t, PolicyConfig{NeuralTokens: 5}, 1)
	blind.right, knowing.right, knowing.knowsItsChances = 0.7, 0.7, true
	if without, with := blind.speedUp(3000), knowing.speedUp(3000); with < 1.1*without {
		t.Errorf("a speed-up of %.2f with probabilities, and %.2f without", with, without)
	}
}

func TestImpossibleProbabilitiesAreLeftOut(t *testing.T) {
	q := newWorld(t, PolicyConfig{NeuralTokens: 5}, 1).streams[0]
	for _, probs := range [][]float32{{0.5}, {0.5, float32(math.NaN())}, {1.5, 1}, {0.5, -1}} {
		if q.Guessed([]int32{1, 2}, probs); q.guesses[neuralDrafter].stated != nil {
			t.Errorf("%v were taken", probs)
		}
	}
}

func TestLargerStepsAreTriedWhereTheSmallerOnesCostTheSame(t *testing.T) {
	w := newWorld(t, PolicyConfig{NeuralTokens: 5}, 32)
	w.perToken, w.round, w.right = 10*time.Microsecond, 10*time.Microsecond, 0.4
	for range leastSamples {
		w.costs.ObserveStep(1, w.stepCost(1))
	}
	if got := w.speedUp(300); got < 1.3 {
		t.Errorf("a speed-up of %.2f on a machine that is far from its limit", got)
	}
}

// A pass over a few tokens takes no longer than one over a single token, which says nothing of a pass over thousands.
func TestDraftModelCatchesUpOnlyWhereThatPays(t *testing.T) {
	for name, c := range map[string]struct {
		right   float64
		unseen  int
		isAsked bool
	}{
		"a good drafter and a short prompt": {0.9, 100, true},
		"a good drafter and a long prompt":  {0.9, 30_000, false},
		"a probe and a short prompt":        {0, 10, true},
		"a probe and a long prompt":         {0, 30_000, false},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, PolicyConfig{NeuralTokens: 5}, 1)
			w.right = c.right
			w.speedUp(1000)
			for range leastSamples {
				w.costs.ObserveRound(1, w.round)
				w.costs.ObserveRound(2, w.round)
			}
			w.costs.probeSeconds = 10 * w.round.Seconds()
			turns := []Turn{{Stream: w.policy.Start(Tenant{}, []int32{0}, true), Room: 1000, Unseen: c.unseen}}
			w.policy.Choose(&w.costs, turns)
			if isAsked := turns[0].Ahead > 0; isAsked != c.isAsked {
				t.Errorf("it is asked for %d guesses", turns[0].Ahead)
			}
		})
	}
}

func TestCopiedTextIsDraftedFarAhead(t *testing.T) {
	w := newWorld(t, suffixOnly, 1)
	w.text = func(_, position int) int32 { return int32(position % 100) }
	if w.speedUp(110); w.speedUp(100) < 7.5 { // the machine allows 8.6
		t.Errorf("a speed-up of only %.1f", w.speedUp(100))
	}
}

func TestPolicyChangesItsMind(t *testing.T) {
	w := newWorld(t, PolicyConfig{NeuralTokens: 5}, 1)
	w.speedUp(1000)
	w.right = 0.9
	if w.speedUp(2000); w.speedUp(200) < 2 {
		t.Error("a drafter that became good is not used")
	}
	w.perToken = 6 * time.Millisecond
	if w.speedUp(200); w.speedUp(1000) < 0.97 {
		t.Error("drafts go on where every token costs a step")
	}
	w.perToken = 700 * time.Microsecond
	if w.speedUp(1000); w.speedUp(200) < 2 {
		t.Error("drafts do not come back when they are cheap again")
	}
}

func TestLimitsAreUpperBounds(t *testing.T) {
	for streams, most := range map[int]int{2: 3, 3: 0} {
		w := newWorld(t, PolicyConfig{SuffixTokens: 3, MaxStreams: 2}, streams)
		w.text, w.perToken = func(_, position int) int32 { return int32(position % 10) }, 0
		if w.speedUp(50); len(w.streams[0].draft) != most {
			t.Errorf("%d streams have drafts of %d, want %d", streams, len(w.streams[0].draft), most)
		}
	}
}

func TestOneColdMeasurementDoesNotSwitchDraftsOff(t *testing.T) {
	const cold = 100 * time.Millisecond
	for name, measure := range map[string]func(*Costs){
		"of the drafter": func(c *Costs) { c.ObserveRound(1, cold) },
		"of steps with drafts": func(c *Costs) {
			for size := range 3 {
				c.ObserveStep(float64(2+size), cold)
			}
		},
	} {
		w := newWorld(t, PolicyConfig{NeuralTokens: 5}, 1)
		w.right = 0.9
		measure(&w.costs)
		if got := w.speedUp(100); got < 1.8 {
			t.Errorf("a speed-up of %.2f after a cold measurement %s", got, name)
		}
	}
}

func TestABusyMomentDoesNotRuleOutDraftsForLong(t *testing.T) {
	w := newWorld(t, PolicyConfig{NeuralTokens: 5}, 1)
	w.right = 0.9
	for range leastSamples {
		w.costs.ObserveStep(1, w.stepCost(1))
		w.costs.ObserveStep(2, 10*w.stepCost(2))
	}
	if got := w.speedUp(150); got < 1.8 {
		t.Errorf("a speed-up of %.2f after two slow steps with drafts", got)
	}
}

func TestASizeThatLooksCheapByChanceBringsNoUnlikelyDraftsAmongManyStreams(t *testing.T) {
	w := newWorld(t, suffixOnly, 16)
	w.perToken = 3 * time.Millisecond
	for range bucketSamples {
		w.costs.ObserveStep(1, w.stepCost(1))
	}
	w.speedUp(2 * forgetAfter)
	before := w.policy.Totals()[0].Drafted
	for range bucketSamples {
		w.costs.ObserveStep(20, w.stepCost(14))
	}
	w.speedUp(20)
	if drafted := w.policy.Totals()[0].Drafted - before; drafted != 0 {
		t.Errorf("%d guesses at random text were checked", drafted)
	}
}

func TestManyLongPromptsCostOneStepBoundedWorkAndMemory(t *testing.T) {
	w := newWorld(t, suffixOnly, 1)
	w.speedUp(5)
	prompt := randomTokens(w.Rand, 8000, 500)
	w.streams = nil
	for range 256 {
		w.streams = append(w.streams, w.policy.Start(Tenant{}, prompt, true))
	}
	indexed := func() (tokens int) {
		for _, q := range w.streams {
			if q.suffix != nil {
				tokens += len(q.suffix.tokens) - q.suffix.unindexed()
			}
		}
		return tokens
	}
	for step := range 80 {
		before := indexed()
		w.speedUp(1)
		if grown := indexed() - before; grown > indexedPerChoose+len(w.streams)*indexedPerStream {
			t.Fatalf("step %d indexed %d tokens", step, grown)
		}
	}
	if total := indexed(); total > 2*maxOpenTokens || total < maxOpenTokens/2 {
		t.Errorf("%d tokens are indexed", total)
	}
}

func TestPolicyThatIgnoresCostDraftsAlikeOnEveryMachine(t *testing.T) {
	totalOn := func(perToken, round time.Duration) Total {
		w := newWorld(t, PolicyConfig{NeuralTokens: 5, IgnoresCost: true}, 1)
		w.perToken, w.round, w.right = perToken, round, 0.7
		w.speedUp(300)
		return w.policy.totals[neuralDrafter]
	}
	if fast, slow := totalOn(time.Microsecond, time.Microsecond), totalOn(time.Second, time.Minute); fast != slow || slow.Accepted < 300 {
		t.Errorf("%+v where drafts are cheap, and %+v where they never pay", fast, slow)
	}
}
