//go:build vulkan

// Package vk is the part of Vulkan 1.3 that compute kernels need, called without cgo.
//
// Each Go struct that is passed to the driver has the fields of the C struct whose name its comment gives.
package vk

import (
	"cmp"
	"errors"
	"fmt"
	"sync"

	"github.com/ebitengine/purego"
)

// Result is a VkResult other than success.
type Result int32

// These are the results that callers tell apart.
const (
	timeout           Result = 2
	OutOfHostMemory   Result = -1
	OutOfDeviceMemory Result = -2
	DeviceLost        Result = -4
	noDriver          Result = -9
)

func (r Result) Error() string {
	names := map[Result]string{
		OutOfHostMemory: "out of host memory", OutOfDeviceMemory: "out of device memory", -3: "initialization failed",
		DeviceLost: "the device is lost", -6: "a layer is not installed", noDriver: "no driver for Vulkan 1.3 is installed",
	}
	return cmp.Or(names[r], fmt.Sprintf("VkResult %d", int32(r)))
}

var library = sync.OnceValues(func() (uintptr, error) {
	handle, err := purego.Dlopen("libvulkan.so.1", purego.RTLD_NOW)
	if err != nil {
		return 0, fmt.Errorf("%w: install the Vulkan loader (libvulkan1 on Debian and Ubuntu) and your GPU's driver", err)
	}
	return handle, nil
})

// addresses holds the loader's functions that have been looked up, by name.
var addresses sync.Map

func lookUp(name string) uintptr {
	if address, ok := addresses.Load(name); ok {
		return address.(uintptr)
	}
	handle, _ := library()
	address, err := purego.Dlsym(handle, name)
	if err != nil {
		// Every function that is called by name is in Vulkan 1.2, and NewInstance has checked the loader's version.
		panic(errors.Join(errors.New("the Vulkan loader lacks "+name), err))
	}
	addresses.Store(name, address)
	return address
}

// call calls a function of the loader. Pointers must be converted in the argument list itself, which keeps them alive.
//
//go:uintptrescapes
func call(name string, args ...uintptr) uintptr {
	result, _, _ := purego.SyscallN(lookUp(name), args...)
	return result
}

// try is call for a function that returns a VkResult.
//
//go:uintptrescapes
func try(name string, args ...uintptr) error {
	if result := Result(call(name, args...)); result != 0 {
		return fmt.Errorf("%s: %w", name, result)
	}
	return nil
}

func cString(text string) *byte { return &append([]byte(text), 0)[0] }
