//go:build vulkan

package vk

import (
	"fmt"
	"unsafe"
)

// These are bits of VkMemoryPropertyFlags.
const (
	deviceLocal = 1
	hostShared  = 2 | 4
	hostCached  = 8
)

type memoryType struct{ flags, heap uint32 }

type memoryState struct {
	types       []memoryType
	total, free int64
}

func (p *Physical) memory() memoryState {
	// VkPhysicalDeviceMemoryBudgetPropertiesEXT and VkPhysicalDeviceMemoryProperties2.
	budget := &struct {
		header
		budget, usage [16]int64
	}{header: header{kind: 1000237000}}
	properties := &struct {
		header
		typeCount uint32
		types     [32]memoryType
		heapCount uint32
		heaps     [16]struct {
			size  int64
			flags uint32
		}
	}{header: header{kind: 1000059006}}
	if p.hasBudget {
		properties.next = unsafe.Pointer(budget)
	}
	call("vkGetPhysicalDeviceMemoryProperties2", p.handle, uintptr(unsafe.Pointer(properties)))
	state := memoryState{types: properties.types[:properties.typeCount]}
	heap := state.types[max(0, firstType(state.types, ^uint32(0), deviceLocal))].heap
	state.total = properties.heaps[heap].size
	state.free = state.total
	if p.hasBudget {
		state.free = max(0, budget.budget[heap]-budget.usage[heap])
	}
	return state
}

// Memory is the size of the device's own memory, and how much of it this process could still take.
func (p *Physical) Memory() (total, free int64) {
	state := p.memory()
	return state.total, state.free
}

// firstType finds the type with the flags among those that are allowed, or gives -1. Drivers list the plainest first.
func firstType(types []memoryType, allowed, flags uint32) int {
	for i, t := range types {
		if allowed>>i&1 != 0 && t.flags&flags == flags {
			return i
		}
	}
	return -1
}

// Span is a run of the bytes of an allocation.
type Span struct {
	buffer uintptr
	offset int64
	Size   int64
	// Address is what kernels use.
	Address uint64
	// Host is the same bytes, if the host can reach them.
	Host []byte
}

// Slice returns so many bytes from an offset.
func (s Span) Slice(offset, size int64) Span {
	if offset < 0 || size < 0 || offset+size > s.Size {
		panic(fmt.Sprintf("vk: %d bytes from %d are outside a span of %d", size, offset, s.Size))
	}
	part := Span{buffer: s.buffer, offset: s.offset + offset, Size: size, Address: s.Address + uint64(offset)}
	if s.Host != nil {
		part.Host = s.Host[offset : offset+size : offset+size]
	}
	return part
}

// Allocation is a buffer with memory of its own.
type Allocation struct {
	Span
	memory uintptr
}

// Allocate takes the device's own memory or, if onHost, memory that both the host and the device can reach.
func (d *Device) Allocate(size int64, onHost bool) (*Allocation, error) {
	const transferStorageAndAddress = 1 | 2 | 0x20 | 0x20000
	// VkBufferCreateInfo.
	info := &struct {
		header
		flags uint32
		size  int64
		usage uint32
		_     [2]uint32
		_     uintptr
	}{header: header{kind: 12}, size: size, usage: transferStorageAndAddress}
	a := &Allocation{Span: Span{Size: size}}
	if err := try("vkCreateBuffer", d.handle, uintptr(unsafe.Pointer(info)), 0, uintptr(unsafe.Pointer(&a.buffer))); err != nil {
		return nil, err
	}
	if err := d.back(a, onHost); err != nil {
		d.Free(a)
		return nil, err
	}
	// VkBufferDeviceAddressInfo.
	query := &struct {
		header
		buffer uintptr
	}{header{kind: 1000244001}, a.buffer}
	a.Address = uint64(call("vkGetBufferDeviceAddress", d.handle, uintptr(unsafe.Pointer(query))))
	return a, nil
}

// back gives a buffer its memory.
func (d *Device) back(a *Allocation, onHost bool) error {
	// VkMemoryRequirements.
	needs := &struct {
		size, alignment int64
		allowed         uint32
	}{}
	call("vkGetBufferMemoryRequirements", d.handle, a.buffer, uintptr(unsafe.Pointer(needs)))
	index := firstType(d.types, needs.allowed, deviceLocal)
	if onHost {
		// The host reads uncached memory very slowly. Every device has at least that kind.
		if index = firstType(d.types, needs.allowed, hostShared|hostCached); index < 0 {
			index = firstType(d.types, needs.allowed, hostShared)
		}
	}
	const withAddress = 2
	// VkMemoryAllocateFlagsInfo and VkMemoryAllocateInfo.
	flags := &struct {
		header
		flags, devices uint32
	}{header: header{kind: 1000060000}, flags: withAddress}
	info := &struct {
		header
		size  int64
		index uint32
	}{header{5, unsafe.Pointer(flags)}, needs.size, uint32(index)}
	if err := try("vkAllocateMemory", d.handle, uintptr(unsafe.Pointer(info)), 0, uintptr(unsafe.Pointer(&a.memory))); err != nil {
		return err
	}
	if err := try("vkBindBufferMemory", d.handle, a.buffer, a.memory, 0); err != nil || !onHost {
		return err
	}
	var start *byte
	if err := try("vkMapMemory", d.handle, a.memory, 0, uintptr(a.Size), 0, uintptr(unsafe.Pointer(&start))); err != nil {
		return err
	}
	a.Host = unsafe.Slice(start, a.Size)
	return nil
}

// Free frees an allocation that no unfinished work uses.
func (d *Device) Free(a *Allocation) {
	call("vkDestroyBuffer", d.handle, a.buffer, 0)
	call("vkFreeMemory", d.handle, a.memory, 0)
	*a = Allocation{}
}
