package cluster

import (
	"testing"

	"github.com/lockstep/lockstep/e2e/internal/rig"
	"github.com/lockstep/lockstep/internal/modeltest"
)

func TestAmd64AndArm64RanksGiveTheSameBits(t *testing.T) {
	binary, qemu := rig.ForARM64(t)
	// Emulation is slow, so that rank gets one head of nine. It is the last, which also samples.
	model, request := modeltest.SmolLM(t), realRequests()[1].With(rig.Request{"prompt": "Once upon", "max_tokens": 4})
	want := reference(t, model, "-q q8_0", request)
	s := rig.Launch(t, model, "-q q8_0 -tp 2 --tensor-split 8,1 --threads 1 --local-workers 1 --stall-timeout 10s")
	emulated := rig.Start(t, qemu, binary, "worker", "--threads", "1", "--cache-dir", t.TempDir(), "--nats", natsURLOf(s))
	s.AwaitReady()
	rig.Same(t, s.InTurn(request), want)
	ranks := s.Status().Groups[0].Ranks
	if t.Logf("kernels: %s and %s", ranks[0].ISA, ranks[1].ISA); ranks[1].PID != emulated.PID {
		t.Errorf("rank 1 is not the arm64 worker: %+v", ranks)
	}
	s.NoStall()
}
