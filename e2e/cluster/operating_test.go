package cluster

import (
	"fmt"
	"net/http"
	"os"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/nats-io/nkeys"

	"github.com/lockstep/lockstep/coordinator"
	"github.com/lockstep/lockstep/e2e/internal/rig"
	"github.com/lockstep/lockstep/transport"
)

func TestO3DegradedGroupShowsInStatusAndMetrics(t *testing.T) {
	s := rig.Launch(t, tiny(t), "-tp 2 --local-workers 0")
	lost, _ := join(t, s, ""), join(t, s, "")
	s.AwaitReady()
	awaitMetrics := func(want map[string]float64) {
		t.Helper()
		for name, value := range want {
			rig.Eventually(t, rig.Patience, fmt.Sprint(name, " is ", value), func() bool { return s.Metric(name) == value })
		}
	}
	awaitMetrics(map[string]float64{"lockstep_group_ranks": 2, "lockstep_degraded": 0})
	lost.Kill()
	awaitLayout(s, "one rank")
	awaitMetrics(map[string]float64{"lockstep_group_ranks": 1, "lockstep_group_ranks_wanted": 2, "lockstep_degraded": 1, "lockstep_spare_workers": 0})
	output, _ := rig.Run(t, "status", "--url", s.URL)
	contains(t, output, "degraded: group 0 has 1 of 2 ranks")
	join(t, s, "")
	join(t, s, "")
	awaitMetrics(map[string]float64{"lockstep_group_ranks": 2, "lockstep_degraded": 0, "lockstep_spare_workers": 1})
	s.Together(rig.Request{"prompt": "a", "max_tokens": 1}, rig.Request{"prompt": "a", "max_tokens": -5})
	_, metrics := s.Get("/metrics")
	contains(t, metrics, `route="/v1/completions",status="200"} 1`, `route="/v1/completions",status="400"} 1`)
	if _, err := os.Stat("/proc/self/status"); err == nil && s.Metric("lockstep_worker_memory_bytes") < 1<<20 {
		t.Error("the workers report no memory")
	}
}

func TestO4LocalWorkerGetsItsRankBeforeWorkersThatWait(t *testing.T) {
	flags := "--nats " + startNATS(t, onLoopback+withToken).url()
	for range 2 {
		startWorker(t, flags).Await("waiting for a coordinator")
	}
	// The local worker starts late, as it does on a busy host.
	s := rig.ServeEmbedded(t, coordinator.Config{
		Model: tiny(t), TensorParallel: 2, LocalWorkers: 1, Threads: 1, NATS: transport.Config{URL: strings.TrimPrefix(flags, "--nats "), Token: token},
		WorkerCommand: []string{"sh", "-c", `sleep 0.7; exec "$0" worker "$@"`, rig.Binary},
	})
	if first := s.Status().Groups[0].Ranks[0]; !first.Local {
		t.Errorf("rank 0 is %+v", first.Worker)
	}
}

// manualsPermissions is the block of docs/cluster.md that lists a user's subjects.
func manualsPermissions() string {
	return regexp.MustCompile(`(?s)\npermissions \{.*?\n\}`).FindString(string(must(os.ReadFile("../../docs/cluster.md"))))
}

func TestO5ForbiddenSubjectIsNamedAndTheManualsListSuffices(t *testing.T) {
	t.Parallel()
	nats := startNATS(t, onLoopback+withJetStream(t)+fmt.Sprintf(`authorization { users: [
		{ user: other, password: p, permissions { publish: "other.>", subscribe: "other.>" } }
		{ user: plain, password: p, permissions { publish: "lockstep.default.>", subscribe: "lockstep.default.>" } }
		{ user: manual, password: p %s } ] }`, manualsPermissions()))
	as := func(user string) string { return fmt.Sprintf("--nats nats://%s:p@%s ", user, nats.address) }
	refused(t, startServe(t, as("other")+"--local-workers 0"), "Permissions Violation", `"lockstep.default.`)
	refused(t, startWorker(t, as("other")), "Permissions Violation", `"lockstep.default.`)
	refused(t, startServe(t, as("plain")+failoverFlags), "Permissions Violation")

	s := rig.Launch(t, tiny(t), as("manual")+failoverFlags+"--kv-store jetstream://pages?size=64M --responses-store jetstream://kept --responses-store-bytes 8M")
	startWorker(t, as("manual"))
	s.AwaitReady()
	answersRight(t, s)
	rig.Eventually(t, rig.Patience, "pages are stored", func() bool { return s.Metric("lockstep_kv_store_written_total") > 0 })
	must(readEvents(s, "/v1/responses", rig.Request{"input": "Hello", "max_output_tokens": 16}, "", nil))
	if errors := s.Metric("lockstep_kv_store_errors_total"); errors > 0 {
		t.Errorf("the store has had %v errors", errors)
	}
}

func TestO6NATSWithHandshakeFirst(t *testing.T) {
	t.Parallel()
	cert, key := selfSigned(t)
	nats := startNATS(t, onLoopback+withToken+fmt.Sprintf("tls { cert_file: %q, key_file: %q, handshake_first: true, timeout: 10 }", cert, key))
	serveThrough(t, "--nats tls://"+nats.address+" --nats-ca "+cert)
}

func TestO6NKeySeed(t *testing.T) {
	t.Parallel()
	user := must(nkeys.CreateUser())
	flags := "--nats " + startNATS(t, onLoopback+fmt.Sprintf("authorization { users: [{ nkey: %s }] }", must(user.PublicKey()))).url()
	serveThrough(t, flags+" --nats-nkey "+writeFile(t, "user.nk", append(must(user.Seed()), "\r\n"...)))
	refused(t, startWorker(t, flags), "--nats-nkey")
	refused(t, startWorker(t, flags+" --nats-nkey "+writeFile(t, "other", []byte("no seed"))), "--nats-nkey", "starts with SU")
}

func TestO6JetStreamDomainFromALeafNode(t *testing.T) {
	t.Parallel()
	port := rig.FreePort(t)
	startNATS(t, onLoopback+fmt.Sprintf("jetstream { store_dir: %q, domain: hub }\nleafnodes { listen: \"127.0.0.1:%d\" }", t.TempDir(), port))
	leaf := startNATS(t, onLoopback+fmt.Sprintf("leafnodes { remotes: [{ url: \"nats://127.0.0.1:%d\" }] }", port))
	leaf.Await("Leafnode connection created")
	flags := "--nats " + leaf.url() + failoverFlags
	refused(t, startServe(t, flags), "no JetStream", "--nats-js-domain")
	s := rig.Launch(t, tiny(t), flags+"--nats-js-domain hub --kv-store jetstream://pages?size=64M")
	startWorker(t, "--nats "+leaf.url())
	s.AwaitReady()
	answersRight(t, s)
	rig.Eventually(t, rig.Patience, "pages are stored", func() bool { return s.Metric("lockstep_kv_store_written_total") > 0 })
}

func TestO7WorkerIsReadyOnceItHasJoinedAndLoaded(t *testing.T) {
	t.Parallel()
	flags := "--nats " + startNATS(t, onLoopback+withToken).url()
	address := fmt.Sprint("127.0.0.1:", rig.FreePort(t))
	worker := startWorker(t, flags+" --health-listen "+address)
	worker.Await("waiting for a coordinator")
	probes := &rig.Server{Process: worker, URL: "http://" + address, Client: http.DefaultClient}
	alive, _ := probes.Get("/health")
	if ready, _ := probes.Get("/ready"); alive != http.StatusOK || ready != http.StatusServiceUnavailable {
		t.Errorf("/health is %d and /ready %d", alive, ready)
	}
	rig.Serve(t, tiny(t), flags+" --local-workers 0")
	rig.Eventually(t, rig.Patience, "the worker is ready", func() bool {
		ready, _ := probes.Get("/ready")
		return ready == http.StatusOK
	})
}

func TestO8WorkerFrozenBeforeItJoinsIsReplacedAfterTheStallTimeout(t *testing.T) {
	if _, err := os.Stat("/proc/self/status"); err != nil {
		t.Skip("only Linux shows that a process is stopped")
	}
	// With this recovery timeout, a server that waited for the worker to join would outlast the test's patience.
	s := rig.ServeEmbedded(t, coordinator.Config{
		Model: tiny(t), Threads: 1, StallTimeout: chaosTimeout, RecoveryTimeout: 10 * rig.Patience,
		WorkerCommand: []string{"sh", "-c", fmt.Sprintf(`mkdir %s/once && kill -%d $$; exec "$0" worker "$@"`, t.TempDir(), syscall.SIGSTOP), rig.Binary},
	})
	answersRight(t, s)
}
