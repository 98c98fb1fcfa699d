//go:build !vulkan

package gpu

import "github.com/lockstep/lockstep/internal/engine/device"

// List describes the devices, by number.
func List() ([]device.Description, error) { return nil, ErrNotBuilt }

// Open opens a device with the fastest kernels that pass the self-test. It also returns each test that it made.
func Open(int) (*GPU, []Trial, error) { return nil, nil, ErrNotBuilt }
