package cluster

import (
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/lockstep/lockstep/e2e/internal/rig"
	"github.com/lockstep/lockstep/internal/fault"
	"github.com/lockstep/lockstep/internal/modeltest"
	"github.com/lockstep/lockstep/internal/report"
	"github.com/lockstep/lockstep/internal/testsize"
)

func rankOn(s *rig.Server, m machine) (rank, pid int) {
	s.T.Helper()
	ranks := s.Status().Groups[0].Ranks
	rank = slices.IndexFunc(ranks, func(r report.Rank) bool { return r.Host == m.name })
	if rank < 0 {
		s.T.Fatalf("host %s has no rank", m.name)
	}
	return rank, ranks[rank].PID
}

func collectivesAre(t testing.TB, s *rig.Server, want string) {
	t.Helper()
	if got := s.Status().Groups[0].Collectives; got != want {
		t.Errorf("collectives are %q, want %q", got, want)
	}
}

func TestThreeHostsWithNoWeightsOnANATSCluster(t *testing.T) {
	a, b, c := threeMachines(t)
	want := realReference(t)[:4]
	var workers []*rig.Process
	for _, m := range []machine{a, b, c} {
		m.natsNode()
		workers = append(workers, m.worker("--nats "+m.natsURL()))
	}
	flags := "-q q8_0 -tp 3 --nats " + a.natsURL() + " --collectives "
	for _, collectives := range testsize.Pick([]string{"nats"}, []string{"direct", "nats"}) {
		s := a.launch(modeltest.SmolLM(t), flags+collectives)
		s.AwaitReady()
		collectivesAre(t, s, collectives)
		rig.Same(t, s.Together(realRequests()[:4]...), want)
		s.NoStall()
		s.Kill()
	}
	for _, worker := range workers {
		contains(t, worker.Output(), `from_disk_cache="0 KiB"`)
	}
}

// BenchmarkNetworkFaults is BenchmarkRecovery for the faults that need network namespaces.
func BenchmarkNetworkFaults(b *testing.B) {
	b.Run("hosts lost", func(b *testing.B) { loseHostsAndNATS(b, hostLosses) })
	b.Run("every host cut off", func(b *testing.B) { cutOffEveryHost(b) })
	b.Run("direct link lost", func(b *testing.B) { loseDirectLink(b) })
}

func TestNetworkFaultsLoseNoStream(t *testing.T) {
	t.Parallel()
	loseHostsAndNATS(t, testsize.Pick(1, hostLosses))
}

// hostLosses counts the ways in which loseHostsAndNATS can cut a host off.
const hostLosses = 3

// loseHostsAndNATS gives the workers their own weights, so that a recovery takes no longer on a slow link.
func loseHostsAndNATS(t testing.TB, losses int) {
	a, b, c := threeMachines(t)
	realReference(t)
	hosts, model := []machine{a, b, c}, modeltest.SmolLM(t)
	var nodes []natsServer
	for _, m := range hosts {
		nodes = append(nodes, m.natsNode())
	}
	for _, m := range hosts[1:] {
		m.worker("--nats " + m.natsURL() + " --model " + model)
	}
	s := a.launch(model, "-q q8_0 -tp 2 --nats "+a.natsURL())
	s.AwaitReady()

	ways := [hostLosses]struct {
		name     string
		victim   machine
		in, away bool
	}{
		{"partition", c, true, true},
		{"inbound-loss", b, true, false},
		{"outbound-loss", c, false, true},
	}
	for _, loss := range ways[:losses] {
		rank, pid := rankOn(s, loss.victim)
		stall := interrupt(t, s, loss.name, frozenNamedWithin, func() {
			for _, m := range hosts {
				if m == loss.victim && loss.in {
					m.lose(allPackets)
				} else if m != loss.victim && loss.away {
					m.lose(packetsFrom(loss.victim))
				}
			}
		})
		blames(t, stall, rank, pid, fault.LinkLost)
		contains(t, stall.Verdict, "on host "+loss.victim.name)
		for _, m := range hosts {
			m.heal()
		}
		awaitLayout(s, "tp 2")
	}

	stall := interrupt(t, s, "NATS-restart", frozenNamedWithin, func() {
		for _, node := range nodes {
			node.Kill()
		}
		for _, m := range hosts {
			m.natsNode()
		}
	})
	blames(t, stall, fault.NoRank, 0, fault.NATSDown)
	awaitLayout(s, "tp 2")
	stallCount(t, s, losses+1)
}

// twoWorkersApart is a tiny model at tp 2, with the coordinator and its NATS on a, and the workers on b and c.
func twoWorkersApart(t testing.TB, a, b, c machine, flags string) *rig.Server {
	s := a.launch(tiny(t), "-tp 2 --nats-listen "+a.ip+":4222 "+flags)
	b.worker(joinFlags(s))
	c.worker(joinFlags(s))
	return s
}

func TestEveryHostCutOff(t *testing.T) {
	t.Parallel()
	cutOffEveryHost(t)
}

func cutOffEveryHost(t testing.TB) {
	a, b, c := threeMachines(t)
	s := twoWorkersApart(t, a, b, c, overNATS)
	s.AwaitReady()
	answersRight(t, s)
	loseEveryWorker(t, s, 12*time.Second, fault.LinkLost, func() { a.lose(allPackets) })
	a.heal()
	s.AwaitReady()
	answersRight(t, s)
}

func TestAutoFallsBackToNATSWhenRanksLoseEachOther(t *testing.T) {
	t.Parallel()
	loseDirectLink(t)
}

func loseDirectLink(t testing.TB) {
	a, b, c := threeMachines(t)
	s := twoWorkersApart(t, a, b, c, "")
	s.AwaitReady()
	collectivesAre(t, s, "direct")
	memoryIsShared(t, s, "[[] []]") // The hosts have one kernel, and yet only the network may join them.
	tr := tinyTraffic(t, s)
	stall, took := provoke(s, func() { b.lose(packetsFrom(c)) })
	reportTime(t, "named", took, frozenNamedWithin)
	if stall.Cause != fault.LinkLost {
		t.Error(stall.Verdict)
	}
	reportTime(t, "pause", tr.awaitAnswers(), resumedWithin)
	collectivesAre(t, s, "nats")
	s.Await("collectives go over NATS.*no direct link between rank")
	stallCount(t, s, 1)
}

func TestDirectCollectivesBehindAFirewallFailTheStart(t *testing.T) {
	t.Parallel()
	a, b, c := threeMachines(t)
	b.lose(directLinks)
	s := twoWorkersApart(t, a, b, c, "--collectives direct")
	if code := s.Wait(); code != 1 {
		t.Errorf("exit code %d", code)
	}
	contains(t, s.Output(), "did not start", "no direct link between rank", "use --collectives auto")
}

func TestWeightsCrossASlowLinkAndResume(t *testing.T) {
	t.Parallel()
	a, b, c := threeMachines(t)
	// Each rank's 6 MB take seconds, and so does the backlog of replies ahead of any one.
	model := modeltest.Tiny(t, modeltest.Shape{Layers: 1, Hidden: 512, MLP: 3072})
	want := reference(t, model, "", oneShortRequest)
	a.run("tc qdisc add dev eth0 root tbf rate 16mbit burst 32k latency 50ms")
	s := a.launch(model, "-tp 2 --nats-listen "+a.ip+":4222")
	cache := t.TempDir()
	b.worker(joinFlags(s)).Await("joined")
	interrupted := c.worker(joinFlags(s) + " --cache-dir " + cache)
	interrupted.Await("receiving weights")
	if stored, _ := filepath.Glob(filepath.Join(cache, "weights", "*", "*")); len(stored) == 0 {
		t.Fatal("nothing is stored during the transfer")
	}
	interrupted.Kill()
	resumed := c.worker(joinFlags(s) + " --cache-dir " + cache)
	s.AwaitReady()
	resumed.Await(`from_coordinator="[1-9].*from_disk_cache="[1-9]`)
	rig.Same(t, s.InTurn(oneShortRequest), want)
	stallCount(t, s, 1)
}
