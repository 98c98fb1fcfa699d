package cluster

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/lockstep/lockstep/e2e/internal/rig"
	"github.com/lockstep/lockstep/internal/fault"
	"github.com/lockstep/lockstep/internal/modeltest"
	"github.com/lockstep/lockstep/internal/report"
	"github.com/lockstep/lockstep/internal/testsize"
)

func TestNoAlarmForSlowWork(t *testing.T) {
	for name, c := range map[string]struct {
		shape        modeltest.Shape
		flags        string
		promptTokens int
	}{
		"a prefill of thousands of tokens": {modeltest.Shape{Layers: 6, Hidden: 288, Context: 8192}, "-tp 2", testsize.Pick(4000, 8000)},
		// On the portable kernels a single step outlasts the timeout, and the second stage waits as long.
		"a step of seconds": {modeltest.Shape{Layers: 10, Hidden: 512, MLP: 4096}, "LOCKSTEP_ISA=generic -pp 2", 16},
	} {
		t.Run(name, func(t *testing.T) {
			s := rig.Serve(t, modeltest.TinyConfig(t, c.shape), c.flags+" --load-format dummy --threads 1 --stall-timeout 500ms")
			a := s.InTurn(oneShortRequest.With(rig.Request{"prompt": rig.Tokens(0, c.promptTokens), "max_tokens": 1}))[0]
			s.NoStall()
			longest := slices.MaxFunc(s.Steps(2048), func(a, b report.Step) int { return cmp.Compare(a.Done-a.Sent, b.Done-b.Sent) })
			t.Logf("the prefill took %v, its longest step %v", a.LongestGap, (longest.Done - longest.Sent).Duration())
		})
	}
}

// outlastAnAlarm freezes the worker of a control server and waits for its report. A false alarm of another server
// would have come in that time too.
func outlastAnAlarm(control *rig.Server) {
	control.T.Helper()
	control.AwaitReady()
	pid := rankPIDs(control)[0]
	stall, _ := provoke(control, func() { rig.Signal(control.T, pid, syscall.SIGSTOP) })
	blames(control.T, stall, 0, pid, fault.Frozen)
}

func TestNoAlarmBesideTwoBusyLoops(t *testing.T) {
	s := rig.Serve(t, tiny(t), "-tp 2")
	control := rig.Serve(t, tiny(t), "--threads 1")
	for range 2 {
		rig.Start(t, rig.Need(t, "sh"), "-c", "while :; do :; done")
	}
	tr := tinyTraffic(t, s)
	for range testsize.Pick(1, 2) {
		outlastAnAlarm(control)
	}
	tr.awaitAnswers()
	s.NoStall()
}

func TestNoAlarmAfterTheCoordinatorWasPaused(t *testing.T) {
	testsize.OnlyLong(t, "the pause takes over ten seconds, and the simulation pauses coordinators too")
	t.Parallel()
	// The pause lasts until a control server has dropped a client that is slow with its headers. That is also long
	// enough for NATS to drop its connections. All setups are paused at once, to save time.
	control := rig.Serve(t, tiny(t), "--threads 1")
	var servers []*rig.Server
	var loads []*traffic
	for _, flags := range []string{"", overNATS, " --nats " + startNATS(t, onLoopback+withToken+"ping_interval: 1s").url()} {
		s := rig.Launch(t, tiny(t), "-tp 2 --threads 1 --local-workers 1"+flags)
		join(t, s, "")
		s.AwaitReady()
		servers = append(servers, s)
	}
	var before [][]int
	var unfinished []net.Conn
	for _, s := range servers {
		unfinished = append(unfinished, beginRequest(t, s))
		before = append(before, rankPIDs(s))
		loads = append(loads, tinyTraffic(t, s))
		rig.Signal(t, s.PID, syscall.SIGSTOP)
	}
	if _, err := io.Copy(io.Discard, beginRequest(t, control)); err != nil {
		t.Fatalf("the control server did not drop a client that never finished its headers: %v", err)
	}
	for i, s := range servers {
		rig.Signal(t, s.PID, syscall.SIGCONT)
		loads[i].awaitAnswers()
		loads[i].stop()
		finishRequest(t, unfinished[i])
	}
	outlastAnAlarm(control)
	for i, s := range servers {
		s.NoStall()
		if !slices.Equal(rankPIDs(s), before[i]) {
			t.Errorf("setup %d: the ranks were %v and are %v", i, before[i], rankPIDs(s))
		}
	}
}

// beginRequest sends the first line of a request.
func beginRequest(t *testing.T, s *rig.Server) net.Conn {
	conn, err := net.Dial("tcp", strings.TrimPrefix(s.URL, "http://"))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	_ = conn.SetReadDeadline(time.Now().Add(rig.Patience))
	fmt.Fprint(conn, "GET /v1/models HTTP/1.1\r\n")
	return conn
}

// finishRequest sends the rest of a request, and expects an answer.
func finishRequest(t *testing.T, conn net.Conn) {
	_ = conn.SetReadDeadline(time.Now().Add(rig.Patience))
	fmt.Fprint(conn, "Host: localhost\r\n\r\n")
	if status, err := bufio.NewReader(conn).ReadString('\n'); status != "HTTP/1.1 200 OK\r\n" {
		t.Errorf("a request begun before the pause got %q, %v", status, err)
	}
}
