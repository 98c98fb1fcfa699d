package bench

import (
	"fmt"
	"sync"
	"time"

	"github.com/lockstep/lockstep/cmd/lockstep/internal/bench/report"
)

// activity follows how long the server sends nothing to anybody while requests are open.
type activity struct {
	mu             sync.Mutex
	open           int
	silentSince    time.Time
	longestSilence time.Duration
}

func (a *activity) begin() {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.open == 0 {
		a.silentSince = time.Now()
	}
	a.open++
}

func (a *activity) end() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.open--
}

func (a *activity) output() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.longestSilence = max(a.longestSilence, time.Since(a.silentSince))
	a.silentSince = time.Now()
}

func (a *activity) now() (open int, silence time.Duration) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.open == 0 {
		return 0, 0
	}
	return a.open, time.Since(a.silentSince)
}

// disturbance names a pause that took a tenth of a round, and that the wait for a prompt does not explain.
// It finds the stalls of a server that reports none, and those of the tester's own machine.
func (a *activity) disturbance(f report.Figures) string {
	a.mu.Lock()
	defer a.mu.Unlock()
	seconds := a.longestSilence.Seconds()
	if f.TTFT == nil || seconds < 1 || seconds < f.Seconds/10 || milliseconds(a.longestSilence) < 3*f.TTFT.P50 {
		return ""
	}
	return fmt.Sprintf("no request got a token for %.1f s", seconds)
}
