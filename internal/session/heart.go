package session

import (
	"time"

	"github.com/lockstep/lockstep/internal/fault"
	"github.com/lockstep/lockstep/internal/report"
	"github.com/lockstep/lockstep/internal/wire"
)

const (
	// A worker that hears no pulse for this many ticks leaves its epoch, which bounds every wait in that epoch.
	// It counts ticks instead of time, so that a worker which was itself frozen does not give up when it wakes.
	orphanTicks = int(time.Minute / wire.BeatInterval)
	// A rank that has been idle for this many heartbeats rests. It then beats only to answer a pulse, or when a pulse
	// is late, so that an idle cluster wakes each process once in a pulse interval.
	beatsBeforeRest = 10
	latePulse       = wire.PulseInterval + wire.BeatInterval/2
)

// heart decides when the next heartbeat is due, and remembers the last pulse.
type heart struct {
	nextTick time.Time

	pulseSentAt       report.Micros
	pulseHeardAt      report.Micros
	ticksWithoutPulse int

	// idleBeats counts the heartbeats in a row at which the rank had nothing to do and its progress was unchanged.
	idleBeats int
	progress  uint64
}

func (h *heart) resting() bool { return h.idleBeats >= beatsBeforeRest }

func (h *heart) hear(now time.Time, pulse wire.Pulse) {
	h.pulseSentAt = pulse.SentAt
	h.pulseHeardAt = report.At(now)
	h.ticksWithoutPulse = 0
}

// count notes one periodic heartbeat, which may start or end a rest.
func (h *heart) count(now time.Time, serving bool, activity Activity) {
	pulseIsLate := h.resting() && h.ticksWithoutPulse > 0
	if !serving || pulseIsLate || activity.Phase != fault.Idle || activity.Progress != h.progress {
		h.progress = activity.Progress
		h.wake(now)
		return
	}
	h.idleBeats++
	if h.resting() {
		h.nextTick = now.Add(latePulse)
	}
}

// wake ends any rest.
func (h *heart) wake(now time.Time) {
	if h.resting() {
		h.nextTick = now.Add(wire.BeatInterval)
	}
	h.idleBeats = 0
}

// stamp adds the times from which the coordinator estimates this worker's clock.
func (h *heart) stamp(now time.Time, beat wire.Beat) wire.Beat {
	beat.SentAt = report.At(now)
	beat.PulseSentAt = h.pulseSentAt
	beat.PulseHeardAt = h.pulseHeardAt
	return beat
}
