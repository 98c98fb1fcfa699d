//go:build linux || darwin

package hub

import (
	"math"
	"syscall"
)

// freeBytes is the room on dir's disk, or the largest number where that is not known.
func freeBytes(dir string) uint64 {
	var disk syscall.Statfs_t
	if syscall.Statfs(dir, &disk) != nil || disk.Blocks == 0 {
		return math.MaxUint64
	}
	return disk.Bavail * uint64(disk.Bsize)
}
