package control_test

import (
	"cmp"
	"errors"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/lockstep/lockstep/coordinator/internal/dispatch"
	"github.com/lockstep/lockstep/coordinator/internal/pages"
	"github.com/lockstep/lockstep/coordinator/internal/relay"
	"github.com/lockstep/lockstep/coordinator/internal/request"
	"github.com/lockstep/lockstep/internal/wire"
)

// clients submit requests, and check every token against the model.
type clients struct {
	sim    *sim
	lastID uint64
	open   map[*dispatch.Job]*reading
	// mustServe is set once nothing excuses a refusal or a failure.
	mustServe bool
}

// reading is a client's view of its request.
type reading struct {
	request  *request.Request
	progress *relay.Progress
	// job is what remains of it, at the newest leader.
	job        *dispatch.Job
	choices    []choice
	isPoison   bool
	hasGivenUp bool
}

type choice struct {
	state             digest
	generated         int
	isOver, isStopped bool
}

func newClients(w *sim) clients { return clients{sim: w, open: map[*dispatch.Job]*reading{}} }

// randomRequest draws from few prompts, so that they share pages and their answers can be drafted.
func (c *clients) randomRequest() *request.Request {
	w := c.sim
	asked := request.Sequence{MaxTokens: 1 + w.IntN(40), StopTokens: []int32{stopToken}, Logprobs: wire.NoLogprobs, PromptLogprobs: wire.NoLogprobs}
	family := rand.New(rand.NewPCG(uint64(w.IntN(4)), 0))
	for range 1 + 11*w.IntN(7) {
		asked.Prompt = append(asked.Prompt, family.Int32N(plainTokens))
	}
	return &request.Request{Priority: w.IntN(2), Sequences: slices.Repeat([]request.Sequence{asked}, 1+w.IntN(2)*w.IntN(4))}
}

func (c *clients) submit(r *request.Request) *reading {
	view := &reading{request: r, progress: relay.NewProgress(r), choices: make([]choice, len(r.Sequences)), isPoison: slices.Contains(r.Sequences[0].Prompt, poisonToken)}
	for i, asked := range r.Sequences {
		for _, token := range asked.Prompt {
			view.choices[i].state = view.choices[i].state.with(token)
		}
	}
	c.send(view)
	return view
}

func (c *clients) send(view *reading) {
	rest := view.progress.Remainder()
	if len(rest.Sequences) == 0 {
		return
	}
	c.lastID++
	view.job = dispatch.NewJob(c.lastID, rest, pages.Key{})
	c.open[view.job] = view
	c.sim.coordinator.later(0, dispatch.Submitted{Job: view.job})
}

// resubmit takes the open requests to a new leader.
func (c *clients) resubmit() {
	for _, job := range slices.SortedFunc(maps.Keys(c.open), func(a, b *dispatch.Job) int { return cmp.Compare(a.ID, b.ID) }) {
		view := c.open[job]
		delete(c.open, job)
		c.sim.tally["requests resubmitted"]++
		c.send(view)
	}
}

// arrive submits a request. Some clients leave early, or meet a stop string.
func (c *clients) arrive() {
	w := c.sim
	view := c.submit(c.randomRequest())
	switch patience := w.between(time.Millisecond, time.Second); w.IntN(12) {
	case 0:
		view.hasGivenUp = true
		w.after(patience, func() {
			if c.open[view.job] != nil {
				w.coordinator.later(0, dispatch.Abandoned{Job: view.job})
			}
		})
	case 1:
		view.choices[0].isStopped = true
		w.after(patience, func() {
			if index, isSubmitted := view.progress.Stop(0); isSubmitted && c.open[view.job] != nil {
				w.coordinator.later(0, dispatch.Stopped{Job: view.job, Index: index})
			}
		})
	}
}

func (c *clients) take(effect dispatch.Effect) {
	switch e := effect.(type) {
	case dispatch.Admitted:
		c.open[e.Job].progress.Taken()
	case dispatch.Output:
		c.read(e)
	case dispatch.Refused:
		c.end(e.Job, e.Reason)
	case dispatch.Ended:
		c.end(e.Job, e.Err)
	case dispatch.Preempted:
		c.sim.tally["preemptions"] += e.Sequences
	case dispatch.ResultDropped:
		c.sim.violate("a sound result was dropped: %v", e.Err)
	}
}

func (c *clients) read(e dispatch.Output) {
	w, view := c.sim, c.open[e.Job]
	if view != nil {
		view.progress.Note(&e.Event)
	}
	if view == nil || view.choices[e.Event.Index].isOver {
		w.violate("request %d got output after its end", e.Job.ID)
		return
	}
	q, asked := &view.choices[e.Event.Index], &view.request.Sequences[e.Event.Index]
	for _, token := range e.Event.Tokens {
		if want := q.state.next(); token.ID != want || q.isOver {
			w.violate("request %d got %d as token %d, not %d", e.Job.ID, token.ID, q.generated, want)
		}
		q.state = q.state.with(token.ID)
		q.generated++
		q.isOver = q.generated == asked.MaxTokens || slices.Contains(asked.StopTokens, token.ID)
	}
	if q.isOver != (e.Event.Finish != "") {
		w.violate("request %d has the finish %q after %d tokens", e.Job.ID, e.Event.Finish, q.generated)
	}
	w.tally["tokens"] += len(e.Event.Tokens)
	w.tally["drafts accepted"] += e.Accepted
}

func (c *clients) end(job *dispatch.Job, err error) {
	w, view := c.sim, c.open[job]
	if view == nil {
		w.violate("request %d ended twice", job.ID)
		return
	}
	delete(c.open, job)
	_, isBlamed := errors.AsType[*dispatch.Poison](err)
	_, isNamed := errors.AsType[*request.Unavailable](err)
	switch {
	case err == nil && slices.ContainsFunc(view.choices, func(q choice) bool { return !q.isOver && !q.isStopped }):
		w.violate("request %d ended without an error before its last token", job.ID)
	case err == nil:
		w.tally["requests served"]++
	case errors.Is(err, dispatch.ErrAbandoned) && view.hasGivenUp:
		w.tally["requests abandoned"]++
	case c.mustServe || !isNamed:
		w.violate("request %d failed: %v", job.ID, err)
	case isBlamed && view.isPoison:
		w.tally["poison requests blamed"]++
	case isBlamed:
		w.tally["innocent requests blamed"]++
	default:
		w.tally["requests refused or failed"]++
	}
}
