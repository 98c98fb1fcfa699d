package control_test

import (
	"encoding/binary"
	"fmt"
	"slices"
	"time"

	"github.com/lockstep/lockstep/coordinator/internal/dispatch"
	"github.com/lockstep/lockstep/coordinator/internal/sched/statetest"
	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/fault"
	"github.com/lockstep/lockstep/internal/report"
	"github.com/lockstep/lockstep/internal/session"
	"github.com/lockstep/lockstep/internal/wire"
)

const (
	plainTokens = 4
	stopToken   = 4
	// The rank that samples crashes when it computes this token.
	poisonToken = 5
	vocabulary  = 6
)

// digest is the simulated model's state. Every earlier token matters, and the stop token is rare.
type digest uint64

func (d digest) with(token int32) digest { return (d ^ digest(token+1)) * 0x9e3779b97f4a7c15 }

func (d digest) next() int32 {
	if d>>40%40 == 0 {
		return stopToken
	}
	return int32(d >> 50 % plainTokens)
}

// page holds a token where a real one holds its KV, so that a wrong or stale page gives a wrong answer.
type page = statetest.Page

// rank runs one epoch. Each rank computes a step and sends its part to the one that samples, which waits for them all.
type rank struct {
	*worker
	report.Position
	assignment *wire.Assignment
	order      session.StepOrder
	isReady    bool
	isOver     bool

	queue  []dispatch.SendStep
	parts  map[part]bool
	states *rankStates
}

// memory is what a worker keeps from one epoch to the next, for as long as its share is the same.
type memory struct {
	share    string
	kv       map[int32]*page
	windowed *statetest.Windows
	slots    *statetest.Slots
	holdings session.Holdings
}

func (m *memory) load(a *wire.Assignment) {
	if share := fmt.Sprint(a.Layout, a.Rank, a.Pages, a.WindowPages, a.States); share != m.share {
		*m = memory{share: share, kv: map[int32]*page{}, windowed: statetest.NewWindows(a.WindowPages, windowTokens), slots: statetest.New(a.States, a.StateDrafts)}
	}
}

type part struct {
	step uint64
	rank int
}

func startRank(k *worker, a *wire.Assignment) *rank {
	r := &rank{worker: k, assignment: a, order: session.NewStepOrder(a), parts: map[part]bool{}}
	k.memory.load(a)
	r.states = newRankStates(r)
	if a.WindowPages > 0 && k.hello.Capabilities == nil {
		k.sim.violate("%s is told to keep windowed pages, and cannot", k.hello.Worker)
	}
	r.Position = report.Position{Site: fault.Site{Layer: fault.NoLayer, Phase: fault.Load}, WaitingFor: fault.NoRank}
	k.sim.ranks[a.Epoch] = append(k.sim.ranks[a.Epoch], r)
	// Now and then loading takes longer than the stall timeout, which is no stall as long as it moves.
	times := 1 + k.sim.IntN(3) + 30*(k.sim.IntN(40)/39)
	r.work(times, 50*time.Millisecond, func() {
		r.isReady = true
		r.Phase = fault.Idle
		loaded := session.Loaded{Epoch: a.Epoch}
		if a.WantsLabels {
			loaded.Labels = k.memory.holdings.Labels()
		}
		k.handle(loaded)
	})
	return r
}

// work makes progress so many times, unless the worker gets stuck or the epoch ends.
func (r *rank) work(times int, each time.Duration, then func()) {
	r.after(each, func() {
		if r.isOver || r.isStuck {
			return
		}
		r.progress++
		if times > 1 {
			r.work(times-1, each, then)
		} else {
			then()
		}
	})
}

func (r *rank) takeStep(step dispatch.SendStep) {
	if r.isOver || !r.isReady {
		return
	}
	run, trouble := r.order.Admit(step.Frame)
	if trouble != nil {
		r.isOver = true
		r.handle(session.EpochFailed{Epoch: r.assignment.Epoch, Trouble: trouble})
	}
	if run {
		r.queue = append(r.queue, step)
		if len(r.queue) == 1 {
			r.startStep()
		}
	}
}

func (r *rank) startStep() {
	step := r.queue[0]
	term := r.sim.terms[step.Frame.Epoch]
	if term < r.lastTerm {
		r.sim.violate("%s runs a step of term %d after one of term %d", r.hello.Worker, term, r.lastTerm)
	}
	r.lastTerm = term
	r.memory.holdings.Note(step.Frame)
	r.Site = fault.Site{Step: step.Frame.Number, Phase: fault.MLP}
	r.Received = step.Frame.Number
	r.progress++
	r.work(1, 30*time.Millisecond+time.Duration(step.Plan.Tokens)*100*time.Microsecond, func() {
		if r.assignment.IsRehearsal {
			r.sim.tally["pages copied to successors"] += len(step.Frame.Load)
			r.movePages(step)
			r.finishStep()
			return
		}
		r.Site = fault.Site{Step: step.Frame.Number, Layer: fault.NoLayer, Phase: fault.LogitsGather}
		own := part{step.Frame.Number, r.assignment.Rank}
		if own.rank == r.assignment.Layout.Sampler() {
			r.takePart(own)
			return
		}
		for _, peer := range r.sim.ranks[r.assignment.Epoch] {
			switch {
			case peer.assignment.Rank != r.assignment.Layout.Sampler():
			case peer.isCutOff():
				// A frame that is lost between two ranks is reported under its sender, since nobody can tell which end lost it.
				r.missedFrameAt = r.sim.now
			default:
				r.sim.nats.send(partFrame, r.worker, &peer.process, func() { peer.takePart(own) })
			}
		}
		r.finishStep()
	})
}

func (r *rank) takePart(p part) {
	r.parts[p] = true
	if r.isOver || r.Phase != fault.LogitsGather {
		return
	}
	for peer := range r.assignment.Layout.Ranks() {
		if !r.parts[part{r.Step, peer}] {
			r.WaitingFor = peer
			return
		}
	}
	step := r.queue[0]
	r.movePages(step)
	if rows, ok := r.forward(step.Plan.FullChunks(), r.states.run(step.Frame)); ok {
		r.tell(resultFrame, dispatch.Answered{Result: &wire.Result{Epoch: step.Frame.Epoch, Number: step.Frame.Number, Tokens: rows}})
		r.finishStep()
	} else {
		r.sim.tally["crashes by poison"]++
		r.die("signal: segmentation fault")
	}
}

func (r *rank) finishStep() {
	r.Finished = r.Step
	r.Site = fault.Site{Layer: fault.NoLayer}
	r.WaitingFor = fault.NoRank
	r.queue = r.queue[1:]
	if len(r.queue) > 0 {
		r.startStep()
	}
}

func (r *rank) page(number int32) *page {
	if r.memory.kv[number] == nil {
		r.memory.kv[number] = new(page)
	}
	return r.memory.kv[number]
}

func (r *rank) movePages(step dispatch.SendStep) {
	if len(step.Saves) > 0 {
		saved := savedPages{Saved: dispatch.Saved{Epoch: step.Frame.Epoch, Step: step.Frame.Number}, saves: step.Saves}
		for _, save := range step.Saves {
			data, _ := binary.Append(nil, binary.LittleEndian, r.page(save.Number))
			saved.data = append(saved.data, data)
			if err := r.memory.windowed.Save(save.Page, r.page(save.Number)); err != nil {
				r.sim.violate("%v", err)
			}
		}
		r.tell(savedFrame, saved)
	}
	if step.Copy != nil {
		for i, save := range step.Frame.Save {
			step.Copy.Load[i].Data, _ = binary.Append(nil, binary.LittleEndian, r.page(save.Number))
		}
		r.tell(savedFrame, step.Copy)
	}
	for _, load := range step.Frame.Load {
		_, _ = binary.Decode(load.Data, binary.LittleEndian, r.page(load.Number))
		r.memory.windowed.Load(load, r.page(load.Number))
	}
}

// forward also takes the tokens that each chunk's recurrent state has seen, if the model has any.
func (r *rank) forward(chunks []wire.Chunk, inState [][]int32) (rows []wire.Token, ok bool) {
	for i, c := range chunks {
		if slices.Contains(c.Tokens, poisonToken) {
			return nil, false
		}
		var state digest
		var current *page
		for position := range c.Start + len(c.Tokens) {
			slot := position % arch.PageTokens
			if slot == 0 {
				current = r.page(c.Pages[position/arch.PageTokens])
			}
			if position >= c.Start {
				current[slot] = c.Tokens[position-c.Start]
			}
			if inState != nil && position < c.Start && inState[i][position] != current[slot] {
				r.sim.violate("slot %d has another token than the pages at position %d", c.State, position)
			}
			state = state.with(current[slot])
			if position >= c.Start+len(c.Tokens)-c.Rows() {
				rows = append(rows, wire.Token{ID: state.next()})
			}
		}
	}
	if err := r.memory.windowed.Forward(chunks, r.page); err != nil {
		r.sim.violate("%v", err)
	}
	return rows, true
}
