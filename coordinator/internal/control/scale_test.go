package control_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/lockstep/lockstep/coordinator/internal/deploy"
	"github.com/lockstep/lockstep/coordinator/internal/request"
	"github.com/lockstep/lockstep/internal/layout"
	"github.com/lockstep/lockstep/internal/wire"
)

// BenchmarkLoop reports what the state machines cost for each step of a group, with heartbeats and supervision included.
// Each group has 8 ranks and 250 streams, so that cost should not depend on the number of groups.
func BenchmarkLoop(b *testing.B) {
	const ranks, streams, rounds = 8, 250, 40
	for _, groups := range []int{32, 320} {
		b.Run(fmt.Sprintf("ranks=%d/groups=%d/streams=%d", groups*ranks, groups, groups*streams), func(b *testing.B) {
			var busy time.Duration
			var steps int
			for b.Loop() {
				w := busyServer(b, groups, ranks, streams)
				w.coordinator.busy, w.tally["steps"] = 0, 0
				if !w.runUntil(time.Minute, func() bool { return w.tally["steps"] >= rounds*groups }) {
					b.Fatal("the steps have stopped: ", w.violation)
				}
				busy += w.coordinator.busy
				steps += w.tally["steps"]
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(float64(busy.Microseconds())/float64(steps), "µs/step")
		})
	}
}

// busyServer has given every stream its first token.
func busyServer(b *testing.B, groups, ranks, streams int) *sim {
	w := newSim(rand.New(rand.NewPCG(1, 0)), shape{
		topology:      deploy.Topology{Layouts: slices.Repeat([]layout.Layout{{Stages: 1, Tensor: ranks, Sequence: 1}}, groups), Decoders: groups},
		remoteWorkers: groups * ranks, pages: 16 * streams, maxSequences: 256, maxStepTokens: 2048,
	})
	w.coordinator.isMeasured = true
	w.clients.mustServe = true
	if !w.runUntil(time.Minute, w.coordinator.isWhole) {
		b.Fatal("the server did not start: ", w.violation)
	}
	for range groups * streams {
		asked := request.Sequence{MaxTokens: 200, Logprobs: wire.NoLogprobs, PromptLogprobs: wire.NoLogprobs}
		for range 8 {
			asked.Prompt = append(asked.Prompt, w.Int32N(plainTokens))
		}
		w.clients.submit(&request.Request{Sequences: []request.Sequence{asked}})
	}
	if !w.runUntil(time.Minute, func() bool { return w.tally["tokens"] >= 8*groups*streams }) {
		b.Fatal("the streams did not start: ", w.violation)
	}
	if running := w.coordinator.plane.Status(w.coordinator.clock.Read(w.now)).Running; running != groups*streams {
		b.Fatalf("%d streams run", running)
	}
	return w
}
