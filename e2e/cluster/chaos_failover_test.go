package cluster

import (
	"flag"
	"math/rand/v2"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/lockstep/lockstep/e2e/internal/rig"
	"github.com/lockstep/lockstep/internal/testsize"
)

var coordinatorFaults = flag.Int("chaos.coordinator-faults", testsize.Pick(4, 8), "faults in TestChaosWithCoordinators")

// TestChaosWithCoordinators strikes three coordinators, their workers and NATS. Clients resume streams that are cut.
func TestChaosWithCoordinators(t *testing.T) {
	storage := withJetStream(t)
	nats := startNATS(t, onLoopback+withToken+storage)
	all := &coordinators{t: t, model: tiny(t), flags: "-tp 2 --stall-timeout " + chaosTimeout.String(), nats: "--nats " + nats.url()}
	servers := []*rig.Server{all.start(""), all.start(""), all.start("")}
	workers := []*rig.Process{startWorker(t, all.nats), startWorker(t, all.nats), startWorker(t, all.nats)}
	front := all.client()
	front.AwaitReady()
	tr := tinyTraffic(t, front)
	random, faults := rand.New(rand.NewPCG(*chaosSeed, 0)), map[string]int{}
	var pauses []time.Duration
	for count := range *coordinatorFaults {
		kind, pick := random.IntN(10), random.IntN(6)
		delay := time.Duration(random.Int64N(int64(3 * time.Second)))
		victim := pick % len(servers)
		if leader := slices.IndexFunc(servers, isLeading); leader >= 0 && pick < 4 {
			victim = leader
		}
		signal := []syscall.Signal{syscall.SIGKILL, syscall.SIGTERM}[kind%2]
		switch {
		case kind < 4:
			faults["coordinator: "+signal.String()]++
			rig.Signal(t, servers[victim].PID, signal)
			servers[victim] = all.launch("")
		case kind < 6:
			faults["coordinator: frozen"]++
			freeze(servers[victim].PID, delay)
		case kind < 8:
			faults["worker: "+signal.String()]++
			rig.Signal(t, workers[pick%3].PID, signal)
			workers[pick%3] = startWorker(t, all.nats)
		case kind == 8:
			faults["worker: frozen"]++
			freeze(workers[pick%3].PID, delay/2)
		default:
			faults["NATS: restarted"]++
			nats.Kill()
			nats = startNATS(t, "listen: "+nats.address+"\n"+withToken+storage)
		}
		// Every other fault comes while the one before is still being dealt with.
		if count%2 == 0 {
			time.Sleep(delay / 8)
		} else {
			pauses = append(pauses, tr.awaitAnswers())
		}
	}
	tr.awaitAnswers()
	tr.stop()
	front.AwaitReady()
	front.AwaitIdle()
	for _, s := range servers {
		awaitRole(s)
	}
	slices.Sort(pauses)
	t.Logf("faults %v in %d terms; %v; pauses: median %v, most %v", faults, front.Status().Leader.Term, tr, pauses[len(pauses)/2], pauses[len(pauses)-1])
}

// isLeading goes by the log, since a frozen process answers nothing.
func isLeading(s *rig.Server) bool {
	log := s.Output()
	return strings.LastIndex(log, "this coordinator leads") > max(strings.LastIndex(log, "standing by"), strings.LastIndex(log, "stops leading"))
}
