package stores

import (
	"context"
	"net"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/lockstep/lockstep/e2e/internal/rig"
)

// With so few pages, a rank has forgotten each of these prompts by the time that it comes again.
const smallPool = "--num-gpu-blocks-override 48 --max-model-len 512"

var rotation = []rig.Request{request(1, 300), request(2, 300), request(3, 300), request(4, 300)}

// load keeps two requests running until it is ended, and checks every answer.
func load(s *rig.Server, want []rig.Answer) (end func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var clients sync.WaitGroup
	for client := range 2 {
		clients.Go(func() {
			for i := client; ctx.Err() == nil && !s.T.Failed(); i = (i + 2) % len(rotation) {
				rig.Same(s.T, []rig.Answer{s.Stream(context.Background(), rotation[i], nil)}, want[i:i+1])
			}
		})
	}
	return func() {
		cancel()
		clients.Wait()
	}
}

func awaitHits(s *rig.Server) {
	s.T.Helper()
	before := tier(s).Hits
	rig.Eventually(s.T, rig.Patience, "pages are read from the store", func() bool { return tier(s).Hits > before })
}

func awaitRequests(s *rig.Server) {
	s.T.Helper()
	before := s.Status().Totals.Requests
	rig.Eventually(s.T, rig.Patience, "requests are served", func() bool { return s.Status().Totals.Requests > before+int64(len(rotation)) })
}

func outage(s *rig.Server, begin, end func()) {
	s.T.Helper()
	begin()
	awaitBreaker(s, false)
	awaitRequests(s)
	end()
	awaitBreaker(s, true)
	awaitHits(s)
}

func TestAStoreIsFrozenAndKilledUnderLoad(t *testing.T) {
	each(t, "valkey mooncake", func(t *testing.T, b *backend) {
		model := model(t)
		want, s := reference(t, model, rotation...), rig.Serve(t, model, b.flags()+smallPool)
		defer load(s, want)()
		awaitHits(s)
		outage(s, func() { rig.Signal(t, b.server.PID, syscall.SIGSTOP) }, func() { rig.Signal(t, b.server.PID, syscall.SIGCONT) })
		outage(s, b.server.Kill, b.start)
		s.NoStall()
	})
}

// Steps go through the same NATS, so only its JetStream can fail alone.
func TestJetStreamIsTurnedOffUnderLoad(t *testing.T) {
	b, model := startNATS(t), model(t)
	want, s := reference(t, model, rotation...), rig.Serve(t, model, b.flags()+smallPool)
	defer load(s, want)()
	awaitHits(s)
	outage(s, func() { b.setJetStream(false) }, func() { b.setJetStream(true) })
	s.NoStall()
}

func TestC4AStoreThatStartsLate(t *testing.T) {
	rig.Need(t, "valkey-server")
	model, port := model(t), freePort(t)
	want, s := reference(t, model, rotation...), rig.Serve(t, model, "--kv-store valkey://127.0.0.1:"+port+" "+smallPool)
	defer load(s, want)()
	awaitBreaker(s, false)
	awaitRequests(s)
	silent, err := net.Listen("tcp", "127.0.0.1:"+port)
	check(t, err)
	defer silent.Close()
	rig.Eventually(t, rig.Patience, "a call times out", func() bool { return !strings.Contains(tier(s).Problem, "refused") })
	if awaitRequests(s); tier(s).Breaker == "closed" {
		t.Errorf("%+v", tier(s))
	}
	check(t, silent.Close())
	startValkey(t, port)
	awaitHits(s)
	s.NoStall()
}

func TestAFullValkeyIsStillRead(t *testing.T) {
	b, model := startValkey(t, freePort(t), "--maxmemory", "1600kb"), model(t)
	want, s := reference(t, model, rotation...), rig.Serve(t, model, b.flags()+smallPool)
	defer load(s, want)()
	rig.Eventually(t, rig.Patience, "it is full", func() bool { return strings.Contains(tier(s).Problem, "OOM") })
	awaitHits(s)
}

func TestAFullOrReadOnlyDiskIsStillRead(t *testing.T) {
	isolated(t, func() {
		dir, model := t.TempDir(), model(t)
		mount := func(args ...string) {
			if output, err := exec.Command("mount", append(args, dir)...).CombinedOutput(); err != nil {
				t.Fatalf("mount: %v: %s", err, output)
			}
		}
		mount("-t", "tmpfs", "-o", "size=400k", "tmpfs")
		t.Cleanup(func() { check(t, syscall.Unmount(dir, 0)) })
		want := reference(t, model, rotation...)
		for _, problem := range []string{"no space left", "read-only file system"} {
			s := rig.Serve(t, model, "--kv-store file://"+dir+" "+smallPool)
			end := load(s, want)
			rig.Eventually(t, rig.Patience, problem, func() bool { return strings.Contains(tier(s).Problem, problem) })
			awaitHits(s)
			end()
			s.NoStall()
			s.Stop()
			mount("-o", "remount,bind,ro")
		}
	})
}
