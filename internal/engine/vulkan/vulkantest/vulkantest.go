//go:build vulkan

// Package vulkantest gives tests a Vulkan device.
package vulkantest

import (
	"cmp"
	"os"
	"strconv"
	"testing"

	"github.com/lockstep/lockstep/internal/engine/vulkan"
)

// Adapter is the device that LOCKSTEP_TEST_VULKAN numbers, or the first. Without one the test is skipped,
// unless LOCKSTEP_TEST_ALL is set.
func Adapter(t testing.TB) vulkan.Adapter {
	t.Helper()
	number, err := strconv.Atoi(cmp.Or(os.Getenv("LOCKSTEP_TEST_VULKAN"), "0"))
	if err != nil {
		t.Fatal("LOCKSTEP_TEST_VULKAN must be the number of a device: ", err)
	}
	adapters, err := vulkan.Adapters()
	if number < len(adapters) && adapters[number].Describe().Problem == "" {
		return adapters[number]
	}
	if os.Getenv("LOCKSTEP_TEST_ALL") != "" {
		t.Fatalf("there is no usable Vulkan device %d (%v)", number, err)
	}
	t.Skipf("this test needs a Vulkan driver, such as Mesa's lavapipe (%v)", err)
	return vulkan.Adapter{}
}

// Open opens that device for the length of a test.
func Open(t testing.TB, options vulkan.Options) *vulkan.Device {
	t.Helper()
	dev, err := Adapter(t).Open(options)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(dev.Close)
	return dev
}
