package sched

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/lockstep/lockstep/coordinator/internal/pages"
	"github.com/lockstep/lockstep/coordinator/internal/request"
	"github.com/lockstep/lockstep/coordinator/internal/sched/statetest"
	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/testsize"
	"github.com/lockstep/lockstep/internal/wire"
)

const (
	simVocab  = 5
	simStop   = 4
	simLength = 100
)

// next is the simulated model: every earlier token matters, and the stop token is rare.
func next(tokens []int32) int32 {
	var hash uint64
	for _, token := range tokens {
		hash = (hash ^ uint64(token+1)) * 0x9e3779b97f4a7c15
	}
	if hash>>40%40 == 0 {
		return simStop
	}
	return int32(hash >> 50 % simStop)
}

// answer is what a request must get, however it is scheduled.
func answer(spec *request.Sequence) []int32 {
	tokens := slices.Clone(spec.Prompt)
	for len(tokens)-len(spec.Prompt) < spec.MaxTokens {
		if tokens = append(tokens, next(tokens)); tokens[len(tokens)-1] == simStop {
			break
		}
	}
	return tokens[len(spec.Prompt):]
}

// rank keeps a token where a real one keeps its KV, so that a wrong page gives a wrong answer.
type rank map[int32]*[arch.PageTokens]int32

// run takes the tokens that each chunk's recurrent state has seen, if the model has any. They must be those of its pages.
func (r rank) run(chunks []wire.Chunk, inState ...[]int32) (rows []wire.Token) {
	for i, c := range chunks {
		var seen []int32
		for position := range c.Start + len(c.Tokens) {
			page := c.Pages[position/arch.PageTokens]
			if r[page] == nil {
				r[page] = new([arch.PageTokens]int32)
			}
			if position >= c.Start {
				r[page][position%arch.PageTokens] = c.Tokens[position-c.Start]
			}
			seen = append(seen, r[page][position%arch.PageTokens])
			if inState != nil && position < c.Start && inState[i][position] != seen[position] {
				seen[position] = simVocab
			}
			if position >= c.Start+len(c.Tokens)-c.Rows() {
				rows = append(rows, wire.Token{ID: next(seen)})
			}
		}
	}
	return rows
}

type flight struct {
	step *Step
	rows []wire.Token
}

type sim struct {
	*rand.Rand
	cfg      Config
	depth    int
	sched    *Scheduler
	rank     rank
	inFlight []flight
	live     []*Sequence
	got      map[*Sequence][]int32
	lastID   uint64
	store    map[pages.Key][]byte
	restores []Lookup
	states   *simStates
	windowed *statetest.Windows
}

func newSim(seed uint64) *sim {
	w := &sim{Rand: rand.New(rand.NewPCG(seed, 0)), rank: rank{}, got: map[*Sequence][]int32{}, store: map[pages.Key][]byte{}}
	w.cfg = Config{MaxSequences: 1 + w.IntN(12), Pages: arch.PagesFor(simLength) + w.IntN(12) + 26*w.IntN(2), KeepPages: w.IntN(20), PrefixCache: w.IntN(4) > 0}
	w.cfg.Saves = w.cfg.PrefixCache && w.IntN(2) == 0
	if seed%3 == 2 {
		w.cfg.Windows = Windows{Tokens: 1 + w.IntN(40), KeepsPassed: w.IntN(2) == 0}
		w.cfg.Windows.Pages = arch.WindowSpan(w.cfg.Windows.Tokens) + w.IntN(3) + 12*w.IntN(2)
	}
	w.windowed = statetest.NewWindows(w.cfg.Windows.Pages, w.cfg.Windows.Tokens)
	if seed%3 == 1 {
		w.cfg.States = States{Sequences: 1 + w.IntN(8), Checkpoints: w.IntN(16), PerSequence: w.IntN(7), Drafts: w.IntN(12)}
	}
	w.states = newSimStates(w)
	w.depth, w.sched = 1+w.IntN(3), New(w.cfg)
	return w
}

func (w *sim) arrive() {
	spec := &request.Sequence{StopTokens: []int32{simStop}, Logprobs: wire.NoLogprobs, PromptLogprobs: w.IntN(5)/4 - 1}
	family := rand.New(rand.NewPCG(uint64(w.IntN(3)), 0)) // so that prompts share beginnings
	for range 1 + w.IntN(simLength*3/4) {
		spec.Prompt = append(spec.Prompt, family.Int32N(simStop))
	}
	spec.Forks = []int{w.IntN(len(spec.Prompt))}
	spec.MaxTokens = w.IntN(simLength - len(spec.Prompt) + 1)
	w.lastID++
	prompt, priority := NewPrompt(spec.Prompt, pages.Key{}), w.IntN(2)
	for index := range 1 + w.IntN(4)*w.IntN(2) {
		q := NewSequence(spec, prompt, Rank{priority, w.lastID, index})
		w.live = append(w.live, q)
		w.sched.Add(q)
	}
}

func (w *sim) plan() error {
	for q := range w.sched.Streams {
		guessed := slices.Concat(q.spec.Prompt, q.response)
		for range w.IntN(1 + min(20, q.Room())) {
			if guessed = append(guessed, next(guessed)); w.IntN(6) == 0 {
				guessed[len(guessed)-1] = w.Int32N(simVocab)
			}
		}
		q.draft = Draft{Tokens: guessed[q.len():], Paged: true}
		q.draft.Ahead = w.IntN(1 + min(3, q.Room()-len(q.draft.Tokens)))
	}
	budget := Budget{Tokens: 1 + w.IntN(60), Streams: 1 + w.IntN(6), StreamWork: float64(w.IntN(30)), Work: float64(w.IntN(60))}
	if w.cfg.Saves {
		budget.Loads, budget.MinRestore, budget.LookupPages = 1+w.IntN(3), 1+w.IntN(2), 1+w.IntN(3)
	}
	step := w.sched.Plan(budget)
	if err := w.movePages(step); err != nil {
		return err
	}
	if step.Tokens > budget.Tokens || w.sched.Load().Running > w.cfg.MaxSequences {
		return fmt.Errorf("%d tokens on a budget of %d, and %+v", step.Tokens, budget.Tokens, w.sched.Load())
	}
	inState, err := w.states.run(step)
	if !step.IsEmpty() && err == nil {
		w.inFlight = append(w.inFlight, flight{step, w.rank.run(step.FullChunks(), inState...)})
		err = w.windowed.Forward(step.Chunks, func(page int32) *statetest.Page { return w.rank[page] })
	}
	return errors.Join(err, w.checkIsolation())
}

// checkIsolation verifies that a failure would cast suspicion on an isolated sequence alone.
func (w *sim) checkIsolation() error {
	var inFlight []*Sequence
	for _, f := range w.inFlight {
		inFlight = append(inFlight, f.step.Sequences...)
	}
	suspect := slices.IndexFunc(inFlight, (*Sequence).IsIsolated)
	if suspect >= 0 && len(slices.Compact(slices.Clone(inFlight))) > 1 {
		return fmt.Errorf("sequence %v is isolated, but others are in flight too", inFlight[suspect].rank)
	}
	return nil
}

func (w *sim) movePages(step *Step) error {
	w.restores = append(w.restores, step.Lookups...)
	for _, s := range step.Saves {
		if !s.Draft {
			w.store[s.Key], _ = binary.Append(nil, binary.LittleEndian, w.rank[s.Number])
			if err := w.windowed.Save(s.Page, w.rank[s.Number]); err != nil {
				return err
			}
		}
	}
	for _, page := range step.Loads {
		if !page.Draft {
			w.rank[page.Number] = new([arch.PageTokens]int32)
			_, _ = binary.Decode(page.Data, binary.LittleEndian, w.rank[page.Number])
			w.windowed.Load(page, w.rank[page.Number])
		}
	}
	return nil
}

// restore answers the oldest lookup, from a store that loses pages.
func (w *sim) restore() {
	r := w.restores[0]
	w.restores = w.restores[1:]
	var found [][]byte
	for _, key := range r.Keys {
		if w.store[key] == nil || w.IntN(8) == 0 {
			break
		}
		found = append(found, w.store[key])
	}
	w.sched.Loader.Found(r, found, make([][]byte, w.IntN(1+len(r.DraftKeys)-len(r.Keys)+len(found))))
}

func (w *sim) commit() error {
	f := w.inFlight[0]
	w.inFlight = w.inFlight[1:]
	for _, out := range w.sched.Commit(f.step, f.rows) {
		q := out.Sequence
		if want := len(q.spec.Prompt) - 1; len(w.got[q]) == 0 && q.spec.PromptLogprobs == 0 && len(out.Prompt) != want {
			return fmt.Errorf("sequence %v has %d prompt scores, want %d", q.rank, len(out.Prompt), want)
		}
		for _, token := range out.Tokens {
			w.got[q] = append(w.got[q], token.ID)
		}
		if out.Finish == "" {
			continue
		}
		if w.forget(q); !slices.Equal(w.got[q], answer(q.spec)) {
			return fmt.Errorf("sequence %v got %v, want %v", q.rank, w.got[q], answer(q.spec))
		}
	}
	return nil
}

func (w *sim) forget(q *Sequence) {
	w.live = slices.DeleteFunc(w.live, func(other *Sequence) bool { return other == q })
}

func (w *sim) randomEvent() error {
	switch event := w.IntN(100); {
	case event < 8:
		w.arrive()
	case event < 10 && len(w.live) > 0:
		q := w.live[w.IntN(len(w.live))]
		w.sched.Cancel(q)
		w.forget(q)
	case event < 11: // the group is lost with all its pages
		for _, q := range w.live {
			if q.InFlight() && w.IntN(2) == 0 {
				q.Strike()
			}
		}
		drained := w.sched.Drain()
		w.sched, w.rank, w.inFlight, w.restores = New(w.cfg), rank{}, nil, nil
		w.states.forgetGroup()
		w.windowed = statetest.NewWindows(w.cfg.Windows.Pages, w.cfg.Windows.Tokens)
		for _, q := range drained {
			w.sched.Add(q)
		}
	case event < 15 && len(w.live) > 0:
		q := w.live[w.IntN(len(w.live))]
		q.isHeld = !q.isHeld && !q.InFlight() && q.Generated() > 0
	case event < 25 && len(w.restores) > 0:
		w.restore()
	case event < 35 && len(w.states.due) > 0:
		w.states.answer()
	case event < 65 && len(w.inFlight) < w.depth:
		return w.plan()
	case len(w.inFlight) > 0:
		return w.commit()
	}
	return nil
}

// drain lets the faults stop, after which every step must bring the end nearer.
func (w *sim) drain() error {
	for _, q := range w.live {
		q.isHeld = false
	}
	for steps := 0; len(w.live)+len(w.inFlight)+len(w.states.due) > 0; steps++ {
		for range w.depth - len(w.inFlight) {
			if err := w.plan(); err != nil {
				return err
			}
		}
		if len(w.restores) > 0 {
			w.restore()
			continue
		}
		if len(w.states.due) > 0 {
			w.states.answer()
			continue
		}
		if len(w.inFlight) == 0 && len(w.live) == 0 {
			break
		}
		if len(w.inFlight) == 0 || steps > 100_000 {
			return fmt.Errorf("%d sequences get nowhere: %+v", len(w.live), w.sched.Load())
		}
		if err := w.commit(); err != nil {
			return err
		}
	}
	if load := w.sched.Load(); load != (Load{}) {
		return fmt.Errorf("left over: %+v", load)
	}
	return nil
}

func TestNoScheduleChangesAnAnswerOrLosesAPageOrAState(t *testing.T) {
	var total stateCounts
	for seed := range testsize.Pick[uint64](1000, 3000) {
		w := newSim(seed)
		w.states.counts = &total
		for i := range 300 {
			if err := w.randomEvent(); err != nil {
				t.Fatalf("seed %d, event %d: %v", seed, i, err)
			}
			if err := w.sched.Check(); err != nil {
				t.Fatalf("seed %d, event %d: %v", seed, i, err)
			}
		}
		if err := w.drain(); err != nil {
			t.Fatalf("seed %d: %v", seed, err)
		}
	}
	if t.Logf("%+v", total); min(total.resumed, total.saved, total.loaded, total.abandoned) == 0 {
		t.Error("the runs never came to one of these")
	}
}
