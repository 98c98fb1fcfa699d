package dispatch

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/lockstep/lockstep/coordinator/internal/deploy"
	"github.com/lockstep/lockstep/coordinator/internal/grammar"
	"github.com/lockstep/lockstep/coordinator/internal/pages"
	"github.com/lockstep/lockstep/coordinator/internal/request"
	"github.com/lockstep/lockstep/internal/fault"
	"github.com/lockstep/lockstep/internal/layout"
	"github.com/lockstep/lockstep/internal/report"
	"github.com/lockstep/lockstep/internal/wire"
)

// rig is a dispatcher with one group, whose steps draw token 0.
type rig struct {
	*Dispatcher
	now     time.Time
	epoch   uint64
	effects []Effect
}

func newRig() *rig {
	r := &rig{now: time.Unix(1e9, 0), Dispatcher: New(Settings{
		Topology: deploy.Topology{Layouts: []layout.Layout{layout.Single()}, Decoders: 1}, Model: Model{Vocab: 3},
		MaxSequences: 4, MaxStepTokens: 64, MaxQueue: 100, MaxQueueWait: time.Minute, RecoveryTimeout: time.Second,
	})}
	r.open()
	return r
}

func (r *rig) send(events ...Event) {
	for _, event := range append(events, Turn{}) {
		r.effects = append(r.effects, r.Handle(r.now, event)...)
	}
}

func (r *rig) open() {
	r.epoch++
	r.send(GroupReady{Epoch: r.epoch, Layout: layout.Single(), Pages: 1000})
}

// take removes the effects of one type, and returns them.
func take[E Effect](r *rig) (taken []E) {
	r.effects = slices.DeleteFunc(r.effects, func(effect Effect) bool {
		e, ok := effect.(E)
		if ok {
			taken = append(taken, e)
		}
		return ok
	})
	return taken
}

// answer answers the step in flight, and returns it.
func (r *rig) answer() SendStep {
	step := take[SendStep](r)[0]
	r.now = r.now.Add(time.Millisecond)
	r.send(Answered{&wire.Result{Epoch: r.epoch, Number: step.Frame.Number, Tokens: make([]wire.Token, step.Plan.Rows)}})
	return step
}

func job(id uint64, choices, promptTokens int, start *grammar.State) *Job {
	q := request.Sequence{Prompt: make([]int32, promptTokens), MaxTokens: 100, Grammar: start, PromptLogprobs: wire.NoLogprobs}
	return NewJob(id, &request.Request{Sequences: slices.Repeat([]request.Sequence{q}, choices)}, pages.Key{})
}

func TestCostlyGrammarHoldsUpOnlyItsOwnSequence(t *testing.T) {
	texts := [][]byte{[]byte(strings.Repeat("ab", 2000)), []byte("b"), nil}
	hard, err := grammar.Regex("[ab]*a[ab]{500}b[ab]{500}")
	if err != nil {
		t.Fatal(err)
	}
	start := grammar.NewVocabulary(3, func(id int32) []byte { return texts[id] }, []int32{2}).Start(hard)
	r, constrained, plain := newRig(), job(1, 1, 1, &start), job(2, 1, 1, nil)
	r.send(Submitted{constrained}, Submitted{plain})
	r.answer()
	walks := take[WalkGrammar](r)
	if len(walks) != 1 {
		t.Fatalf("%d walks left the loop", len(walks))
	}
	for range 3 {
		if step := r.answer(); !slices.Equal(step.Jobs, []*Job{plain}) {
			t.Fatalf("a step during the walk has %d sequences", len(step.Jobs))
		}
	}
	walks[0].Walk.Run(nil)
	r.send(Walked{walks[0]})
	r.answer()
	if step := r.answer(); !slices.Contains(step.Jobs, constrained) {
		t.Error("the sequence does not go on after its walk")
	}
}

// nest runs a request whose every token opens 50 lists, and returns what it was charged beyond its grammar's room.
func nest(t *testing.T, r *rig, choices, tokens int, onCharge func(*Job)) (charged int) {
	texts := [][]byte{[]byte(strings.Repeat("[", 50)), []byte("]"), nil}
	lists, err := grammar.JSONSchema([]byte(`{}`))
	if err != nil {
		t.Fatal(err)
	}
	start := grammar.NewVocabulary(3, func(id int32) []byte { return texts[id] }, []int32{2}).Start(lists)
	q := request.Sequence{Prompt: []int32{0}, MaxTokens: tokens, Grammar: &start, PromptLogprobs: wire.NoLogprobs}
	j := NewJob(1, &request.Request{Sequences: slices.Repeat([]request.Sequence{q}, choices)}, pages.Key{})
	r.send(Submitted{j})
	for len(r.jobs) > 0 {
		r.answer()
		for _, walk := range take[WalkGrammar](r) {
			walk.Walk.Run(nil)
			r.send(Walked{walk})
		}
		for _, grown := range take[GrammarsGrew](r) {
			charged += grown.Bytes
			onCharge(j)
		}
		if paid := start.Room(choices) + charged; j.grammarBytes > paid {
			t.Fatalf("the states take %d bytes, and %d are paid for", j.grammarBytes, paid)
		}
	}
	if j.grammarBytes != 0 {
		t.Errorf("%d bytes are held for sequences that have finished", j.grammarBytes)
	}
	return charged
}

func TestReplyThatNestsDeepIsChargedAsItGrows(t *testing.T) {
	r := newRig()
	charged := nest(t, r, 1, 100, func(*Job) {})
	if ended := take[Ended](r); len(ended) != 1 || ended[0].Err != nil || charged == 0 {
		t.Errorf("after a charge of %d bytes, got %+v", charged, ended)
	}
}

func TestReplyThatNestsDeepEndsIfItCannotBePaidFor(t *testing.T) {
	r, refusal := newRig(), errors.New("no room")
	nest(t, r, 1, 100, func(j *Job) { r.send(Outgrew{j, refusal}) })
	if ended := take[Ended](r); len(ended) != 1 || !errors.Is(ended[0].Err, refusal) {
		t.Errorf("got %+v", ended)
	}
}

func TestFinishedChoicesLeaveTheirGrammarsRoomToTheOthers(t *testing.T) {
	if charged := nest(t, newRig(), 100, 6, func(*Job) {}); charged > 0 {
		t.Errorf("four choices at a time were charged %d bytes", charged)
	}
}

func TestPromptThatGetsFurtherBetweenCrashesIsNotBlamed(t *testing.T) {
	r := newRig()
	r.send(Submitted{job(1, 1, 2000, nil)})
	for crash := range 12 {
		for range 2 * (crash + 1) {
			r.answer()
		}
		take[SendStep](r)
		r.send(GroupFenced{Cause: &fault.Error{Cause: fault.ProcessGone}}, StallExplained{&report.Stall{}})
		r.open()
	}
	for len(r.jobs) > 0 {
		r.answer()
	}
	if ended := take[Ended](r); len(ended) != 1 || ended[0].Err != nil {
		t.Errorf("got %+v", ended)
	}
}

func TestMassExpiryIsSpreadOverTurns(t *testing.T) {
	r := newRig()
	for id := range uint64(20) {
		r.send(Submitted{job(id, 1024, 1, nil)})
	}
	outage := errors.New("no workers")
	r.send(GroupFenced{Cause: &fault.Error{Cause: fault.Frozen}}, Tick{outage})
	r.now = r.now.Add(time.Second)
	turns := 0
	for isDue := true; isDue; isDue = len(take[TurnAgain](r)) > 0 {
		r.send()
		turns++
		if finished := len(take[Finished](r)); finished > expiriesPerTurn {
			t.Fatalf("one turn ended %d sequences", finished)
		}
	}
	ended := take[Ended](r)
	if len(ended) != 20 || !errors.Is(ended[0].Err, outage) || turns < 5 || r.Unplaced() != 0 {
		t.Errorf("%d requests ended in %d turns, and %d sequences are left", len(ended), turns, r.Unplaced())
	}
}
