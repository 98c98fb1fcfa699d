package cpu

import (
	"strings"
	"sync/atomic"
	"testing"
	"time"
)

func TestEveryTaskRunsOnceOnAThreadOfItsOwn(t *testing.T) {
	for threads := 1; threads <= 5; threads++ {
		pool, busy, total := newPool(t, threads), make([]atomic.Bool, threads), 0
		for loop := range 400 {
			runs := make([]int, loop%70)
			pool.For(len(runs), func(task, thread int) {
				if busy[thread].Swap(true) {
					t.Errorf("thread %d runs two tasks at once", thread)
				}
				runs[task]++
				busy[thread].Store(false)
			})
			for task, count := range runs {
				if count != 1 {
					t.Fatalf("%d threads: task %d of %d ran %d times", threads, task, len(runs), count)
				}
			}
			total += len(runs)
		}
		if pool.Tick(); pool.Progress() != uint64(total+1) {
			t.Errorf("%d threads: progress is %d after %d tasks and a tick", threads, pool.Progress(), total)
		}
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Errorf("still waiting for %s", what)
			return
		}
	}
}

func TestIdleHelpersSleepAndWakeForWork(t *testing.T) {
	pool := newPool(t, 3)
	for range 3 {
		eventually(t, "the helpers to sleep", func() bool { return pool.threads[1].asleep.Load() && pool.threads[2].asleep.Load() })
		var started atomic.Int32
		pool.For(3, func(int, int) {
			started.Add(1)
			eventually(t, "three tasks at once", func() bool { return started.Load() == 3 })
		})
	}
}

func TestOthersTakeOverTheRunOfAThreadThatIsHeldUp(t *testing.T) {
	const tasks = 100
	var done atomic.Int32
	newPool(t, 2).For(tasks, func(task, _ int) {
		if task == 0 {
			eventually(t, "all unclaimed tasks", func() bool { return done.Load() >= tasks-claimLimit })
		}
		done.Add(1)
	})
}

func TestAClosedPoolRunsOnTheCaller(t *testing.T) {
	pool, count := NewPool(3), 0
	pool.Close()
	if pool.For(20, func(_, thread int) { count += 1 + thread }); count != 20 {
		t.Errorf("got %d, want 20 tasks on thread 0", count)
	}
}

func TestAnUnknownInstructionSetIsRefusedWithTheChoices(t *testing.T) {
	before := active
	if err := UseISA("mmx"); err == nil || !strings.Contains(err.Error(), "one of generic") || active != before {
		t.Errorf("got %v and %s, want an error that lists generic, and no change", err, active.name)
	}
}
