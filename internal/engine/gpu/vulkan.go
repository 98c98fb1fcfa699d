//go:build vulkan

package gpu

import (
	"fmt"

	"github.com/lockstep/lockstep/internal/engine/device"
	"github.com/lockstep/lockstep/internal/engine/selftest"
	"github.com/lockstep/lockstep/internal/engine/vulkan"
	"github.com/lockstep/lockstep/internal/host"
)

// List describes the devices, by number.
func List() (descriptions []device.Description, err error) {
	adapters, err := vulkan.Adapters()
	for _, a := range adapters {
		descriptions = append(descriptions, a.Describe())
	}
	return descriptions, err
}

// Open opens a device with the fastest kernels that pass the self-test. It also returns each test that it made.
func Open(number int) (_ *GPU, trials []Trial, err error) {
	adapters, err := vulkan.Adapters()
	if err != nil {
		return nil, nil, fmt.Errorf("%s: %w", Name(number), err)
	}
	if number >= len(adapters) {
		return nil, nil, fmt.Errorf("there is no %s, since this host has %s: see `lockstep devices`", Name(number), host.Plural(len(adapters), "Vulkan device"))
	}
	adapter := adapters[number]
	described := adapter.Describe()
	if described.Problem != "" {
		return nil, nil, fmt.Errorf("%s (%s) cannot be used, because %s: update its driver, or use --device cpu", Name(number), described.Model, described.Problem)
	}
	for _, options := range adapter.Candidates() {
		// A software driver only imitates cooperative matrices, and is slow to compile them.
		if options.Cooperative && described.IsSoftware {
			continue
		}
		var dev *vulkan.Device
		dev, err = prove(adapter, options)
		trials = append(trials, Trial{options.String(), err})
		if err == nil {
			return &GPU{Queued: dev, Number: number, Kernels: options.String(), Describe: adapter.Describe}, trials, nil
		}
	}
	return nil, trials, fmt.Errorf("%s (%s) failed its self-test, so its answers would differ from a CPU's (%w): update its driver, or use --device cpu",
		Name(number), described.Model, err)
}

func prove(adapter vulkan.Adapter, options vulkan.Options) (*vulkan.Device, error) {
	dev, err := adapter.Open(options)
	if err != nil {
		return nil, err
	}
	if err := selftest.Run(dev); err != nil {
		dev.Close()
		return nil, err
	}
	return dev, nil
}
