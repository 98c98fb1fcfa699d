// Package limittest holds code under test to a limit on memory and time. It looks at the whole process, so tests that
// use it must not run in parallel.
package limittest

import (
	"fmt"
	"runtime"
	"runtime/metrics"
	"sync"
	"testing"
	"time"
)

// inUse returns the heap that the last collection found alive, plus all stacks.
func inUse() int {
	samples := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/memory/classes/heap/stacks:bytes"}}
	metrics.Read(samples)
	return int(samples[0].Value.Uint64() + samples[1].Value.Uint64())
}

// Held returns the memory that is in use now. It collects twice, to empty the pools of package sync.
func Held() int {
	runtime.GC()
	runtime.GC()
	return inUse()
}

// heldMeanwhile returns the memory that is surely in use while other goroutines run. A collection takes all that is
// allocated during it for alive, and on a busy machine that is any amount of garbage, so it is left out.
func heldMeanwhile() int {
	before := allocatedSoFar()
	runtime.GC()
	return inUse() - (allocatedSoFar() - before)
}

func allocatedSoFar() int {
	samples := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}}
	metrics.Read(samples)
	return int(samples[0].Value.Uint64())
}

// Peak returns the most memory that f was seen to add, collecting garbage over and over while f runs.
func Peak(f func()) int {
	before := Held()
	peak := before
	watch(f, func() { peak = max(peak, heldMeanwhile()) })
	return peak - before
}

// Cap is for fuzzing, and fails the test if f takes more memory than it may. It forces collections only to confirm
// what it suspects, so it slows f very little. Since f cannot be stopped, Cap ends the process if f passes its time, or
// its memory by a gigabyte. The fuzzer then keeps the input.
func Cap(t testing.TB, memory int, limit time.Duration, f func()) {
	t.Helper()
	before := inUse()
	start := time.Now()
	peak := 0
	watch(f, func() {
		if inUse()-before > memory {
			peak = max(peak, heldMeanwhile())
		}
		if peak-before > memory+1<<30 || time.Since(start) > limit {
			panic(fmt.Sprintf("%s holds %d MiB after %v", t.Name(), inUse()>>20, time.Since(start)))
		}
	})
	// The memory before f is known only as of some earlier collection, so the peak is compared with what is left.
	if peak > 0 {
		if took := peak - Held(); took > memory {
			t.Errorf("it took %d MiB, over the cap of %d MiB", took>>20, memory>>20)
		}
	}
}

// watch calls look every few milliseconds while f runs.
func watch(f, look func()) {
	done := make(chan struct{})
	var watcher sync.WaitGroup
	watcher.Go(func() {
		for {
			select {
			case <-done:
				return
			case <-time.After(2 * time.Millisecond):
				look()
			}
		}
	})
	defer watcher.Wait()
	defer close(done)
	f()
}

// Allocated returns all the memory that f allocates, garbage included. It suits an f that is too quick for Peak.
func Allocated(f func()) int {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	f()
	runtime.ReadMemStats(&after)
	return int(after.TotalAlloc - before.TotalAlloc)
}
