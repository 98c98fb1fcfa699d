// Package gpu finds the host's GPUs, and opens one once it has proved that it gives the CPU's bits.
// A build without the tag vulkan finds none.
package gpu

import (
	"errors"
	"fmt"
	"path/filepath"

	"github.com/lockstep/lockstep/internal/engine/device"
)

// ErrNotBuilt is what a build without the tag vulkan says when it is asked for a GPU.
var ErrNotBuilt = errors.New("this build of Lockstep has no GPU back end: use the one whose name ends in -vulkan, or build with -tags vulkan")

// GPU is an open device that has passed its self-test.
type GPU struct {
	device.Queued
	Number int
	// Kernels says which kind of kernels passed.
	Kernels string
	// Describe reads what the driver says of the device now.
	Describe func() device.Description
}

// Name is that of a device on the command line.
func Name(number int) string { return fmt.Sprintf("vulkan:%d", number) }

// Trial is the self-test of one kind of kernels. Err is nil if they gave the CPU's bits.
type Trial struct {
	Kernels string
	Err     error
}

// isOnHost reports whether the kernel has a driver for a GPU that can compute. It needs no Vulkan.
func isOnHost() bool {
	for _, pattern := range []string{"/dev/nvidia[0-9]*", "/dev/dri/renderD*"} {
		if found, _ := filepath.Glob(pattern); len(found) > 0 {
			return true
		}
	}
	return false
}
