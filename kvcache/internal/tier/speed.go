package tier

import (
	"math"
	"sync"
	"time"
)

const (
	// A store that seems too slow is no longer read, and so no longer measured. What was measured therefore fades.
	SpeedHalfLife = 30 * time.Second
	// The guess weighs as much as a read of this size, so that a hiccup in a small read does not rule out large ones.
	guessBytes = 1 << 20
)

// speedometer knows how long a tier takes to read a byte.
type speedometer struct {
	guess float64 // seconds a byte

	mu             sync.Mutex
	seconds, bytes float64 // sums in which older reads weigh less
	measured       time.Time
}

func (s *speedometer) observe(bytes int, took time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	keep := 0.75 * s.trust()
	s.seconds, s.bytes, s.measured = keep*s.seconds+took.Seconds(), keep*s.bytes+float64(bytes), time.Now()
}

func (s *speedometer) reset() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.seconds, s.bytes = 0, 0
}

func (s *speedometer) trust() float64 {
	return math.Exp2(-time.Since(s.measured).Seconds() / SpeedHalfLife.Seconds())
}

func (s *speedometer) estimate(bytes int) time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	measured := (s.seconds + s.guess*guessBytes) / (s.bytes + guessBytes)
	perByte := s.guess + s.trust()*(measured-s.guess)
	return time.Duration(perByte * float64(bytes) * float64(time.Second))
}
