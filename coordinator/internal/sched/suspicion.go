package sched

const (
	// A sequence that was in this many failed steps runs alone, and can be blamed after as many more.
	isolateAfter = 2
	// Each failure narrows the suspected tokens to about this fraction.
	narrowing = 8
)

// suspicion finds the token, if there is one, whose computation stops a group. Workers also die for other reasons,
// and a long prompt is in every step for minutes, so being in a few failed steps proves nothing. The proof is that
// the same single token fails again. So the suspected range is computed in ever smaller chunks.
type suspicion struct {
	// from and to bound the positions that were in flight at each of the strikes.
	from, to int
	strikes  int
	// isRepeated is set once a range of one token has failed again.
	isRepeated bool
}

// strike notes a failed step, at which these positions were in flight.
func (s *suspicion) strike(from, to int) {
	switch {
	case s.strikes > 0 && to <= s.from:
		// These tokens have been computed before without harm.
	case s.strikes == 0 || from >= s.to:
		*s = suspicion{from: from, to: to, strikes: 1}
	default:
		s.isRepeated = s.to-s.from == 1
		s.from = max(s.from, from)
		s.to = min(s.to, to)
		s.strikes++
	}
}

// acquit ends the suspicion once all its tokens have been computed.
func (s *suspicion) acquit(computed int) {
	if computed >= s.to {
		*s = suspicion{}
	}
}

func (s *suspicion) covers(position int) bool { return s.strikes > 0 && position >= s.from }

// longestChunk is the most tokens from a position that one step may compute, up to limit.
func (s *suspicion) longestChunk(position, limit int) int {
	switch {
	case s.strikes == 0:
		return limit
	case position < s.from:
		return min(limit, s.from-position)
	}
	return min(limit, max(1, (s.to-s.from)/narrowing))
}

// Strike notes that the group failed in a way that a sequence can provoke, while this one had tokens in flight.
// It must come before Drain.
func (q *Sequence) Strike() {
	if q.isWhole() {
		// It cannot be narrowed down, so its first token stands for all.
		q.suspicion.strike(0, 1)
		return
	}
	q.suspicion.strike(q.computed, min(q.planned, q.len()))
}

// Strikes counts the failed steps that the suspected tokens were in.
func (q *Sequence) Strikes() int { return q.suspicion.strikes }

// IsGuilty reports whether one of its tokens stops the group each time, also with no other sequence in the step.
func (q *Sequence) IsGuilty() bool {
	return q.suspicion.strikes >= 2*isolateAfter && q.suspicion.isRepeated
}

// IsIsolated reports whether it has reached tokens that are computed in steps of their own.
func (q *Sequence) IsIsolated() bool {
	return q.suspicion.strikes >= isolateAfter && q.suspicion.covers(q.computed)
}
