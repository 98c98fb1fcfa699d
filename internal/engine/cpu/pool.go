package cpu

import (
	"runtime"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// idleSpin outlasts the gaps within a step and between decode steps. After the first
	// greedySpin of it, a helper spins only while no other thread wants its core.
	idleSpin, greedySpin = 700 * time.Microsecond, 20 * time.Microsecond
	// joinSpin is short because a thread that is this late has probably lost its core, and can have ours.
	joinSpin = 100 * time.Microsecond
	// yieldEvery is well below the system's time slice. A helper that shares its core then gives it up at a moment
	// when it holds no task, instead of being preempted at one when everybody must wait for it.
	yieldEvery = 400 * time.Microsecond
	// claimLimit is the most tasks claimed at once. A claim waits for all of the thread's stores to reach its cache.
	claimLimit = 8
)

var processStart = time.Now()

// Pool runs parallel loops on the caller's goroutine and threads-1 helpers.
//
// Each thread starts on its own run of consecutive tasks, which keeps its reads sequential, and then
// takes from the far end of the others' runs. Nobody waits for a thread that holds no task.
type Pool struct {
	threads []thread
	task    func(task, thread int) // read only by the holder of an unfinished task
	issued  uint64
	helpers sync.WaitGroup
	_       [64]byte
	loops   atomic.Uint64
	closed  atomic.Bool
	_       [64]byte
	ticks   atomic.Uint64
}

// thread keeps what different cores poll on different cache lines.
type thread struct {
	run     atomic.Uint64 // the unclaimed tasks: from<<32 | to
	_       [120]byte
	done    uint64
	yielded time.Duration // since processStart
	_       [112]byte
	joined  atomic.Uint64 // done, as of when the thread last ran out of tasks
	asleep  atomic.Bool
	wake    chan struct{}
	_       [104]byte
}

// NewPool starts a pool of at least one thread. An idle pool uses no CPU.
func NewPool(threads int) *Pool {
	p := &Pool{threads: make([]thread, max(threads, 1))}
	for i := range p.threads {
		p.threads[i].wake = make(chan struct{}, 1)
	}
	for i := 1; i < len(p.threads); i++ {
		p.helpers.Go(func() { p.help(i) })
	}
	return p
}

// Close ends the helpers. Later loops run on the caller alone.
func (p *Pool) Close() {
	p.closed.Store(true)
	p.announce()
	p.helpers.Wait()
}

// Threads counts the caller and the helpers.
func (p *Pool) Threads() int { return len(p.threads) }

// Progress moves with every finished task and every Tick. Any goroutine may read it.
func (p *Pool) Progress() uint64 {
	sum := p.ticks.Load()
	for i := range p.threads {
		sum += atomic.LoadUint64(&p.threads[i].done)
	}
	return sum
}

// Tick records progress made outside a loop or within a long task. Any goroutine may call it.
func (p *Pool) Tick() { p.ticks.Add(1) }

// For calls task for 0 to n-1 and returns when all calls have. The second argument, below Threads,
// indexes per-thread scratch. One loop runs at a time, and a task may not start another.
// For allocates nothing, but making a closure or a method value does: keep it in a field.
func (p *Pool) For(n int, task func(task, thread int)) {
	caller := &p.threads[0]
	if n <= 1 || len(p.threads) == 1 {
		caller.perform(task, 0, n, 0)
		return
	}
	p.task = task
	p.issued += uint64(n)
	for i, count := 0, len(p.threads); i < count; i++ {
		from, to := (n*i+count-1)/count, (n*(i+1)+count-1)/count
		p.threads[i].run.Store(uint64(from)<<32 | uint64(to))
	}
	p.announce()
	p.work(0)
	caller.await(joinSpin, joinSpin, p.finished)
}

func (p *Pool) announce() {
	p.loops.Add(1)
	for i := 1; i < len(p.threads); i++ {
		p.threads[i].rouse()
	}
}

func (p *Pool) finished() bool {
	var sum uint64
	for i := range p.threads {
		sum += p.threads[i].joined.Load()
	}
	return sum == p.issued
}

func (p *Pool) help(id int) {
	// Go would otherwise move a busy goroutine to another thread every few steps, which may wake on an occupied core.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	for {
		seen := p.loops.Load()
		if p.closed.Load() {
			return
		}
		p.work(id)
		p.threads[id].await(greedySpin, idleSpin, func() bool { return p.loops.Load() != seen })
	}
}

// work runs tasks until none is unclaimed.
func (p *Pool) work(id int) {
	self := &p.threads[id]
	var count uint64
	for i := range p.threads {
		owner := &p.threads[(id+i)%len(p.threads)]
		for from, to := owner.claim(i == 0); from < to; from, to = owner.claim(i == 0) {
			self.perform(p.task, from, to, id)
			count += uint64(to - from)
			if id != 0 && time.Since(processStart)-self.yielded > yieldEvery {
				p.report(id, count)
				count = 0
				yield()
				self.yielded = time.Since(processStart)
			}
		}
	}
	p.report(id, count)
}

func (p *Pool) report(id int, finished uint64) {
	if finished > 0 {
		p.threads[id].joined.Add(finished)
		p.threads[0].rouse()
	}
}

// claim takes up to half of the run. It needs no loop number: a run is non-empty only while its loop is current.
func (t *thread) claim(front bool) (from, to int) {
	for {
		run := t.run.Load()
		from, to = int(run>>32), int(uint32(run))
		n := min((to-from+1)/2, claimLimit)
		switch {
		case n == 0:
			return 0, 0
		case front && t.run.CompareAndSwap(run, run+uint64(n)<<32):
			return from, from + n
		case !front && t.run.CompareAndSwap(run, run-uint64(n)):
			return to - n, to
		}
	}
}

func (t *thread) perform(task func(task, thread int), from, to, id int) {
	for i := from; i < to; i++ {
		task(i, id)
		increment(&t.done)
	}
}

// await spins, then yields as it spins, then sleeps, until ready. Whoever makes it ready calls rouse afterwards.
func (t *thread) await(greedy, spin time.Duration, ready func() bool) {
	const pollsPerClockRead = 32
	var start time.Time
	for polls := 1; !ready(); polls++ {
		relax()
		switch {
		case polls%pollsPerClockRead != 0:
		case start.IsZero():
			start = time.Now()
		case time.Since(start) > spin:
			t.asleep.Store(true)
			if !ready() || !t.asleep.CompareAndSwap(true, false) {
				<-t.wake
			}
			start = time.Time{}
		case time.Since(start) > greedy:
			yield()
		}
	}
}

func (t *thread) rouse() {
	if t.asleep.Load() && t.asleep.CompareAndSwap(true, false) {
		t.wake <- struct{}{}
	}
}
