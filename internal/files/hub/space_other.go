//go:build !linux && !darwin

package hub

import "math"

// freeBytes is not known here, so a full disk shows when a write fails.
func freeBytes(string) uint64 { return math.MaxUint64 }
