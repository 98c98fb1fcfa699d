package cluster

import (
	"encoding/json"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/lockstep/lockstep/e2e/internal/rig"
	"github.com/lockstep/lockstep/internal/report"
	"github.com/lockstep/lockstep/internal/testsize"
)

var (
	chaosFaults = flag.Int("chaos.faults", testsize.Pick(8, 16), "faults in TestChaos, divided between its layouts")
	chaosSeed   = flag.Uint64("chaos.seed", 1, "seed of TestChaos")
)

const (
	chaosTimeout = 500 * time.Millisecond
	// Two local workers and three that join fill the largest layout and leave a spare.
	chaosLocal, chaosJoined = 2, 3
	// More faults in a row than this would, by design, fail a request as their cause.
	longestBurst = 3
)

// TestChaos strikes workers, NATS and the coordinator at random moments under load.
// The seed fixes the faults and the delays between them; the processes' own timing still varies.
func TestChaos(t *testing.T) {
	layouts := []string{"-tp 3", "-pp 2 -tp 2" + overNATS, "-dp 2 -tp 2", ulysses2 + " -tp 2 --enable-shift-parallel --shift-parallel-threshold 8"}
	total := tally{faults: map[string]int{}, causes: map[string]int{}}
	for i, layout := range layouts {
		t.Run(layout, func(t *testing.T) {
			c := startChaos(t, layout, rand.New(rand.NewPCG(*chaosSeed, uint64(i))), &total)
			c.run((*chaosFaults + i) / len(layouts))
			c.checkLeaks()
		})
	}
	slices.Sort(total.pauses)
	if n := len(total.pauses); n > 0 {
		t.Logf("seed %d: faults %v, %d of them during a recovery", *chaosSeed, total.faults, total.duringRecovery)
		t.Logf("stalls %v; %d streams with %d tokens were right", total.causes, total.streams, total.tokens)
		t.Logf("longest pause of a stream in each of %d bursts: median %v, most %v", n, total.pauses[n/2], total.pauses[n-1])
	}
}

type tally struct {
	faults, causes                  map[string]int
	duringRecovery, streams, tokens int
	pauses                          []time.Duration
}

type chaos struct {
	*tally
	t       *testing.T
	random  *rand.Rand
	nats    natsServer
	server  *rig.Server
	traffic *traffic
	joined  []*rig.Process

	children              map[int]bool // all that were ever seen
	goroutines, openFiles int          // of the coordinator, idle before the faults
}

func startChaos(t *testing.T, layout string, random *rand.Rand, total *tally) *chaos {
	c := &chaos{tally: total, t: t, random: random, nats: startNATS(t, onLoopback+withToken), children: map[int]bool{}}
	c.server = rig.Launch(t, tiny(t), fmt.Sprintf("%s --threads 1 --local-workers %d --stall-timeout %v --nats %s", layout, chaosLocal, chaosTimeout, c.nats.url()))
	for range chaosJoined {
		c.joined = append(c.joined, join(t, c.server, ""))
	}
	c.awaitWhole()
	c.goroutines, c.openFiles = c.server.Status().Totals.Goroutines, openFiles(c.server.PID)
	c.traffic = tinyTraffic(t, c.server)
	return c
}

func (c *chaos) upTo(d time.Duration) time.Duration { return time.Duration(c.random.Int64N(int64(d))) }

func (c *chaos) run(faults int) {
	for faults > 0 {
		for range min(faults, 1+c.random.IntN(longestBurst)) {
			time.Sleep(c.upTo(chaosTimeout / 2))
			c.strike()
			faults--
		}
		c.pauses = append(c.pauses, c.traffic.awaitAnswers())
		if c.random.IntN(2) == 0 {
			c.awaitWhole()
		}
	}
}

// workers are those that the server knows, ranks first.
func (c *chaos) workers() (all []report.Worker, ranks int, whole bool) {
	status := c.server.Status()
	whole = true
	for _, g := range status.Groups {
		for _, rank := range g.Ranks {
			all = append(all, rank.Worker)
		}
		whole = whole && g.State == report.Ready && len(g.Ranks) == g.WantedRanks
	}
	ranks, all = len(all), append(all, status.Spares...)
	for _, w := range all {
		if w.Local {
			c.children[w.PID] = true
		}
	}
	return all, ranks, whole
}

// awaitWhole waits until every worker is heard and every group has all its ranks.
func (c *chaos) awaitWhole() (workers []report.Worker) {
	rig.Eventually(c.t, rig.Patience, "the cluster is whole", func() (whole bool) {
		workers, _, whole = c.workers()
		workers = slices.DeleteFunc(workers, func(w report.Worker) bool { return w.HeardAgo.Duration() > chaosTimeout/2 || !rig.Alive(w.PID) })
		return whole && len(workers) == chaosLocal+chaosJoined
	})
	return workers
}

func (c *chaos) strike() {
	workers, ranks, whole := c.workers()
	if !whole {
		c.duringRecovery++
	}
	if ranks > 0 {
		workers = workers[:ranks]
	}
	// The same draws are made whatever the cluster's state, so that a seed gives one sequence of faults.
	kind, pick, delay := c.random.IntN(10), c.random.IntN(1<<20), c.upTo(3*chaosTimeout)
	victim := c.joined[0].PID
	if len(workers) > 0 {
		victim = workers[pick%len(workers)].PID
	}
	switch {
	case kind < 4:
		c.faults["worker killed"]++
		if i := slices.IndexFunc(c.joined, func(p *rig.Process) bool { return p.PID == victim }); i >= 0 {
			c.joined[i].Kill()
			time.Sleep(delay / 8)
			c.joined[i] = startWorker(c.t, "--nats "+c.nats.url())
		} else if child, err := os.FindProcess(victim); err == nil {
			_ = child.Kill() // it may have ended already
		}
	case kind < 7:
		c.faults["worker frozen"]++
		freeze(victim, chaosTimeout/2+delay)
	case kind == 7:
		c.faults["NATS restarted"]++
		c.nats.Kill()
		time.Sleep(delay / 2)
		c.nats = startNATS(c.t, "listen: "+c.nats.address+"\n"+withToken)
	case kind == 8:
		c.faults["NATS frozen"]++
		freeze(c.nats.PID, delay)
	default:
		c.faults["coordinator paused"]++
		freeze(c.server.PID, delay)
	}
}

// freeze stops a process and wakes it later, if it still exists.
func freeze(pid int, d time.Duration) {
	if process, err := os.FindProcess(pid); err == nil && process.Signal(syscall.SIGSTOP) == nil {
		time.AfterFunc(d, func() { _ = process.Signal(syscall.SIGCONT) })
	}
}

// openFiles is zero where there is no /proc.
func openFiles(pid int) int {
	entries, _ := os.ReadDir(fmt.Sprintf("/proc/%d/fd", pid))
	return len(entries)
}

func (c *chaos) checkLeaks() {
	t, s := c.t, c.server
	c.awaitWhole()
	c.traffic.awaitAnswers()
	c.traffic.stop()
	c.streams, c.tokens = c.streams+c.traffic.answers, c.tokens+c.traffic.tokens
	s.AwaitIdle() // no sequence and no page
	rig.Eventually(t, rig.Patience, "the coordinator has no more goroutines, files or children than at first", func() bool {
		s.Client.CloseIdleConnections()
		living := 0
		for pid := range c.children {
			if rig.Alive(pid) {
				living++
			}
		}
		return s.Status().Totals.Goroutines <= c.goroutines && openFiles(s.PID) <= c.openFiles && living <= chaosLocal
	})
	// However many epochs a worker has been through, it needs only a handful of each.
	const mostFiles, mostGoroutines = 20, 40
	for _, w := range c.awaitWhole() {
		if n := openFiles(w.PID); n > mostFiles {
			t.Errorf("a worker has %d open files", n)
		}
	}
	reports, _ := filepath.Glob(filepath.Join(s.StallDir, "*.json"))
	for _, file := range reports {
		var stall report.Stall
		if text, err := os.ReadFile(file); err != nil || json.Unmarshal(text, &stall) != nil {
			t.Fatalf("cannot read %s", file)
		}
		c.causes[string(stall.Cause)]++
		for _, r := range stall.Ranks {
			var n int
			if _, err := fmt.Fscanf(strings.NewReader(r.Stacks), "goroutine profile: total %d", &n); r.Answered && (err != nil || n > mostGoroutines) {
				t.Errorf("a worker has %d goroutines (%v)", n, err)
			}
		}
	}
}
