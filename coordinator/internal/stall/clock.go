package stall

import "time"

const (
	// Tick is how often the owner of a Clock must read it.
	Tick = 50 * time.Millisecond
	// IdleTick is the longest that it may wait.
	IdleTick = 240 * time.Millisecond
	// A longer gap between readings means that the reader itself was paused.
	longestGap = 250 * time.Millisecond
)

// Moment is one reading of a Clock.
type Moment struct {
	// Awake leaves out the reader's pauses. All deadlines are measured in it.
	Awake time.Time
	// Wall is the time of day, for reports.
	Wall time.Time
	// ResumedAt is when the reader last came back from any pause, in the time of Awake.
	ResumedAt time.Time
	// PausedAt is the same for a pause of more than a second, in which NATS may have dropped its connections.
	PausedAt time.Time
}

// Since is the time awake that has passed since t.
func (m Moment) Since(t time.Time) time.Duration { return m.Awake.Sub(t) }

// Clock is time as its one reader has lived it. A pause of the reader counts as no more than
// a short gap, so the silence that it causes is held against nobody.
type Clock struct{ last Moment }

// Read moves the clock to a time of day.
func (c *Clock) Read(wall time.Time) Moment {
	if c.last.Wall.IsZero() {
		c.last = Moment{Awake: wall, Wall: wall}
	}
	gap := wall.Sub(c.last.Wall)
	c.last.Wall = wall
	c.last.Awake = c.last.Awake.Add(min(gap, longestGap))
	if gap > longestGap {
		c.last.ResumedAt = c.last.Awake
	}
	if gap > time.Second {
		c.last.PausedAt = c.last.Awake
	}
	return c.last
}
