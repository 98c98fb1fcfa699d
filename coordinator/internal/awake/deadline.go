// Package awake makes the deadlines of HTTP clients count only the time in which this process ran.
// By the wall clock, a server that was paused would wake to drop the clients that had waited for it.
package awake

import (
	"sync"
	"time"

	"github.com/lockstep/lockstep/coordinator/internal/stall"
)

// A pause may fall between computing a deadline and setting it, so none is shorter than this.
const shortestWait = time.Second

// Clock is a stall.Clock that goroutines share. One of them must read it every stall.IdleTick.
type Clock struct {
	mu    sync.Mutex
	clock stall.Clock
}

// Now reads the clock.
func (c *Clock) Now() time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.clock.Read(time.Now()).Awake
}

// deadline stands before the real deadline of one direction, and sets that only once the time is up.
type deadline struct {
	clock   *Clock
	setReal func(time.Time) error
	made    time.Time

	mu      sync.Mutex
	timer   *time.Timer
	due     time.Time // by clock; zero while nothing is due
	expired bool      // the real deadline is set
	stopped bool
}

func (c *Clock) newDeadline(setReal func(time.Time) error) *deadline {
	return &deadline{clock: c, setReal: setReal, made: time.Now()}
}

func (d *deadline) set(t time.Time) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.disarm(); d.stopped {
		return nil
	}
	if t.After(d.made) {
		wait := max(time.Until(t), shortestWait)
		if d.due = d.clock.Now().Add(wait); d.timer == nil {
			d.timer = time.AfterFunc(wait, d.check)
		} else {
			d.timer.Reset(wait)
		}
	} else if !t.IsZero() { // how net/http interrupts a read of its own
		return d.expire()
	}
	if d.expired {
		d.expired = false
		return d.setReal(time.Time{})
	}
	return nil
}

func (d *deadline) check() {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.due.IsZero() {
		return
	}
	if left := d.due.Sub(d.clock.Now()); left > 0 {
		d.timer.Reset(left)
	} else {
		_ = d.expire() // it fails only on what is closed already
	}
}

func (d *deadline) expire() error {
	d.expired = true
	return d.setReal(time.Unix(1, 0))
}

func (d *deadline) disarm() {
	if d.due = (time.Time{}); d.timer != nil {
		d.timer.Stop()
	}
}

// stop promises that setReal is not called again.
func (d *deadline) stop() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.disarm()
	d.stopped = true
}
