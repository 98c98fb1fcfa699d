package logqueue

import (
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

// gate is a destination that blocks until it is opened.
type gate struct {
	open chan struct{}
	strings.Builder
}

func (g *gate) Write(line []byte) (int, error) {
	<-g.open
	return g.Builder.Write(line)
}

func TestBlockedDestinationCostsLinesAndNoTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		out := &gate{open: make(chan struct{})}
		log, stop := New(slog.New(slog.NewTextHandler(out, nil)))
		log.With("rank", 1).WithGroup("g").Info("first", "n", 2)
		synctest.Wait()
		for range capacity + 10 {
			log.Info("more")
		}
		close(out.open)
		stop()
		text := out.String()
		if !strings.Contains(text, "msg=first rank=1 g.n=2") || strings.Count(text, "msg=more") != capacity || !strings.Contains(text, "lines=10") {
			t.Errorf("want the first line, %d more and a count of 10 dropped; got %d lines: %.300s", capacity, strings.Count(text, "\n"), text)
		}
	})
}

func TestStopDoesNotWaitForEverForABlockedDestination(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		out := &gate{open: make(chan struct{})}
		defer close(out.open)
		log, stop := New(slog.New(slog.NewTextHandler(out, nil)))
		log.Info("stuck")
		start := time.Now()
		if stop(); time.Since(start) != flushTimeout {
			t.Errorf("stop took %v", time.Since(start))
		}
	})
}
