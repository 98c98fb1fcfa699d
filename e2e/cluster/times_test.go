package cluster

import (
	"testing"
	"time"
)

// These are the times that the manual promises at the default timeouts.
const (
	frozenNamedWithin = 3 * time.Second
	killedNamedWithin = 500 * time.Millisecond
	resumedWithin     = 5 * time.Second
	firstBackoff      = 250 * time.Millisecond
)

// reportTime makes a time a figure of a benchmark, which fails if the promise is broken. A test only logs the time,
// because a busy machine can stretch it at will.
func reportTime(t testing.TB, name string, took, promised time.Duration) {
	t.Helper()
	b, isBenchmark := t.(*testing.B)
	if !isBenchmark {
		t.Logf("%s: %v", name, took.Round(100*time.Microsecond))
		return
	}
	b.ReportMetric(1000*took.Seconds(), name+"-ms")
	if took > promised {
		b.Errorf("%s took %v, where %v is promised", name, took, promised)
	}
}

// BenchmarkRecovery causes the faults that the tests cause, and reports how long each took to be named and how long
// streams paused. Each fault happens once, so run it with -benchtime 1x, and repeat it with -count.
func BenchmarkRecovery(b *testing.B) {
	b.Run("local workers at tp 2", func(b *testing.B) { signalEitherRank(b, "-tp 2") })
	b.Run("local workers with shift", func(b *testing.B) { signalEitherRank(b, shiftAt24) })
	b.Run("joined workers with shared memory", func(b *testing.B) { signalJoinedWorkers(b, "auto") })
	b.Run("joined workers with direct links", func(b *testing.B) { signalJoinedWorkers(b, "direct") })
	b.Run("joined workers over NATS", func(b *testing.B) { signalJoinedWorkers(b, "nats") })
	b.Run("one of two replicas", func(b *testing.B) { freezeOneReplica(b) })
	b.Run("every worker", func(b *testing.B) { freezeEveryWorker(b) })
	b.Run("idle workers", func(b *testing.B) { killIdleWorkers(b) })
	b.Run("NATS", func(b *testing.B) { restartAndFreezeNATS(b) })
	b.Run("a worker that keeps failing", func(b *testing.B) {
		waited := crashAgainAndAgain(b)
		b.ReportMetric(1000*waited.Seconds(), "backoff-ms")
		if waited < firstBackoff {
			b.Errorf("the fourth attempt failed %v after the third, where a wait of %v is promised", waited, firstBackoff)
		}
	})
}

// BenchmarkHealth reports the slowest answer of /health while long prompts are computed.
func BenchmarkHealth(b *testing.B) { askHealthDuringLongPrompts(b) }
