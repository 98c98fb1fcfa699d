package cluster

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/lockstep/lockstep/e2e/internal/rig"
	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/modeltest"
	"github.com/lockstep/lockstep/internal/wire"
	"github.com/lockstep/lockstep/transport"
)

func natsURLOf(s *rig.Server) string { return strings.Fields(joinFlags(s))[1] }

func dial(t *testing.T, s *rig.Server, cluster string) *transport.Conn {
	t.Helper()
	conn, err := transport.Dial(transport.Config{URL: natsURLOf(s), Token: token, Cluster: cluster})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(conn.Close)
	return conn
}

func subscribe(t *testing.T, conn *transport.Conn, subject string, handle func(transport.Message)) {
	t.Helper()
	if _, err := conn.Subscribe(subject, wire.MaxControlBytes, handle); err != nil {
		t.Fatal(err)
	}
	if err := conn.Flush(t.Context()); err != nil {
		t.Fatal(err)
	}
}

// disguise relays hellos from another cluster name with a change, so that this build's worker can play another's.
func disguise(t *testing.T, s *rig.Server, cluster string, change func(*wire.Hello)) {
	onward := dial(t, s, "")
	subscribe(t, dial(t, s, cluster), wire.HelloSubject, func(m transport.Message) {
		if hello, err := wire.Decode[wire.Hello](m.Frame); err == nil {
			change(hello)
			if welcome, err := onward.Request(t.Context(), wire.HelloSubject, wire.Encode(hello), time.Second); err == nil {
				_ = m.Reply(welcome) // the worker asks again
			}
		}
	})
}

func refused(t *testing.T, p *rig.Process, reasons ...string) {
	t.Helper()
	if code := p.Wait(); code != 1 {
		t.Errorf("exit code %d", code)
	}
	contains(t, p.Output(), reasons...)
}

func TestRefusalsShowOnBothSidesBeforeAnyWeightMoves(t *testing.T) {
	// This NATS asks for no token, so that the handshake itself must.
	s := rig.Launch(t, tiny(t), "-tp 2 --threads 1 --local-workers 1 --nats "+startNATS(t, onLoopback).url())
	var weightRequests atomic.Int64
	subscribe(t, dial(t, s, ""), wire.WeightsSubject, func(transport.Message) { weightRequests.Add(1) })
	for name, c := range map[string]struct {
		flags  string
		change func(*wire.Hello)
		want   []string
	}{
		"protocol": {"", func(h *wire.Hello) { h.OldestProtocol, h.Protocol, h.Version = 98, 99, "v99" },
			[]string{"protocol 98 to 99", fmt.Sprintf("the coordinator %d to %d", wire.OldestProtocol, wire.Protocol), "v99", "run the same release"}},
		"arithmetic": {"", func(h *wire.Hello) { h.Arithmetic = 99 },
			[]string{"arithmetic version 99", fmt.Sprintf("the coordinator %d", arch.ArithmeticVersion), "run the same release"}},
		"types": {"", func(h *wire.Hello) { h.TensorTypes, h.CPU = []string{"F32"}, "Old CPU" },
			[]string{"the model needs BF16", "Old CPU", "F32", "--quantization"}},
		"memory":  {"", func(h *wire.Hello) { h.FreeBytes = 4 << 10 }, []string{"4 KiB of memory free", "needs", "MiB", "--max-model-len"}},
		"weights": {"--model " + modeltest.Tiny(t, modeltest.Shape{Layers: 1}), nil, []string{"the worker has the weights", "and the coordinator", "the same --model"}},
		"token":   {"--token another", nil, []string{"token is not the coordinator's", "LOCKSTEP_TOKEN"}},
	} {
		t.Run(name, func(t *testing.T) {
			if c.change != nil {
				disguise(t, s, name, c.change)
				c.flags = "--cluster " + name
			}
			worker := startWorker(t, joinFlags(s)+" "+c.flags)
			refused(t, worker, c.want...)
			refusals := s.Status().Refusals
			last := refusals[len(refusals)-1]
			if contains(t, last.Reason, c.want...); last.PID != worker.PID {
				t.Errorf("the refusal names pid %d, want %d", last.PID, worker.PID)
			}
			s.Await("refused a worker: " + regexp.QuoteMeta(last.Reason))
		})
	}
	if n := weightRequests.Load(); n != 0 {
		t.Errorf("weights were asked for %d times", n)
	}
	join(t, s, "")
	s.AwaitReady()
	if answersRight(t, s); weightRequests.Load() == 0 {
		t.Error("the admitted worker was not seen asking for weights")
	}
	s.NoStall()
}

func TestPrintedCommandJoinsTheStageThatASplitAwaits(t *testing.T) {
	s := rig.Launch(t, tiny(t), "LOCKSTEP_TOKEN= --threads 1 --tensor-split 3,1")
	command := strings.Fields(s.Await(`waiting for 1 worker; start each with: (LOCKSTEP_TOKEN=\w+ lockstep worker .*)\n`)[1])
	if status, body := s.Get("/health"); status != 503 || !strings.Contains(body, "waiting for workers") {
		t.Errorf("/health: %d %s", status, body)
	}
	refused(t, startWorker(t, joinFlags(s)), "refused the token", "LOCKSTEP_TOKEN")
	s.Await("refused a worker: the worker's token is not the coordinator's.* host=127.0.0.1")
	if refusals := s.Status().Refusals; len(refusals) != 1 {
		t.Errorf("refusals: %+v", refusals)
	}

	command[1] = rig.Binary
	worker := rig.Start(t, append(command, "--threads", "1", "--cache-dir", t.TempDir())...)
	s.AwaitReady()
	if g := s.Status().Groups[0]; g.Layout != "pp 2" || !g.Ranks[0].Local || g.Ranks[1].PID != worker.PID {
		t.Errorf("want two stages, the first local: %+v", g)
	}
	answersRight(t, s)
}

func TestImpossibleLayoutIsRefusedAtOnce(t *testing.T) {
	model := tiny(t)
	for flags, want := range map[string]string{
		"-tp 10":                     "the model has 9: lower --tensor-parallel-size",
		"-pp 5":                      "the model has 4: lower --pipeline-parallel-size",
		"-tp 2 --tensor-split 1,2,3": "give one share per rank",
		"--tensor-split 1,0":         "every share must be a positive number",
		"--enable-shift-parallel":    "add --ulysses-sequence-parallel-size",
		"--cluster a.b":              "letters, digits",
		"--inject step=1,rank=1":     "there is no rank 1",
	} {
		refused(t, rig.Start(t, append([]string{rig.Binary, "serve", model, "--port", "0"}, strings.Fields(flags)...)...), want)
	}
}

func TestDiskCacheIsReusedAndMended(t *testing.T) {
	s, cache := rig.Launch(t, tiny(t), "--local-workers 0"), t.TempDir()
	received := func(pattern string) {
		t.Helper()
		worker := join(t, s, "--cache-dir "+cache)
		worker.Await("weights received " + pattern)
		s.AwaitReady()
		answersRight(t, s)
		kill(s, worker.PID)
	}
	received(`from_coordinator="[1-9].*from_disk_cache="0 `)
	received(`from_coordinator="0 .*from_disk_cache="[1-9]`)

	files, _ := filepath.Glob(filepath.Join(cache, "weights", "*", "down.*"))
	content, err := os.ReadFile(files[0])
	if err != nil {
		t.Fatal(err)
	}
	content[len(content)/2] ^= 1
	if err := errors.Join(os.WriteFile(files[0], content, 0o600), os.Truncate(files[1], 100), os.Remove(files[2])); err != nil {
		t.Fatal(err)
	}
	received(`from_coordinator="288 KiB"`) // three matrices of 96 × 512
}

func TestBadFramesLeaveTheGroupUnharmed(t *testing.T) {
	s := rig.Serve(t, tiny(t), "-tp 2 --threads 1"+overNATS)
	tr, conn, g := tinyTraffic(t, s), dial(t, s, ""), s.Status().Groups[0]
	toCoordinator := []string{wire.HelloSubject, wire.BeatSubject, wire.PulseSubject, wire.ResultSubject, wire.WeightsSubject}
	damaged := [][]byte{
		nil,
		[]byte("not msgpack"),
		wire.Encode(wire.Step{Epoch: g.Epoch})[:10],
		[]byte("\x81\xa6tokens\xdd\xff\xff\xff\xff"),                        // claims 4 Gi elements
		append([]byte("\x81\xa1x"), bytes.Repeat([]byte{0x91}, 100_000)...), // nests without end
		make([]byte, wire.MaxControlBytes+1),
	}
	empty := []byte{0x80}
	for _, subject := range append(toCoordinator, wire.OrderSubject(g.Ranks[0].ID), wire.StepSubject(g.Epoch), wire.CollectiveSubject(g.Epoch, 1)) {
		for _, frame := range append(damaged, empty) {
			if err := conn.Publish(subject, frame); err != nil {
				t.Fatal(err)
			}
		}
	}
	rig.Eventually(t, rig.Patience, "the frames are counted", func() bool {
		return s.Status().Totals.DroppedFrames == int64(len(toCoordinator)*len(damaged))
	})
	for _, reason := range []string{"oversized frame: 1048577 bytes", "damaged frame .wire.Beat", "damaged frame .wire.Step", "damaged frame .wire.Order", "not a part of a collective"} {
		s.Await(reason)
	}
	if tr.awaitAnswers(); s.Status().Groups[0].Epoch != g.Epoch {
		t.Error("the group was formed again")
	}
	s.NoStall()
}
