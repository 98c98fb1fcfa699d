//go:build vulkan

package vk

import (
	"errors"
	"slices"
	"time"
	"unsafe"
)

// MaxArgumentBytes is the size of push constants that every device has.
const MaxArgumentBytes = 128

const computeStage = 0x20

// Device is an open device with one queue. It is for one goroutine at a time.
type Device struct {
	*Physical
	handle, queue       uintptr
	layout, commandPool uintptr
	types               []memoryType
}

// Open opens the device, which must lack nothing.
func (p *Physical) Open() (*Device, error) {
	features := slices.Clone(requiredFeatures)
	extensions := make([]*byte, 0, 2)
	if p.HasFloat64 {
		features = append(features, float64Feature)
	}
	if p.hasBudget {
		extensions = append(extensions, cString(budgetExtension))
	}
	if p.Cooperative != (Shape{}) {
		features = append(append(features, cooperativeFeatures...), cooperativeFeature)
		extensions = append(extensions, cString(cooperativeExtension))
	}
	// VkDeviceQueueCreateInfo and VkDeviceCreateInfo.
	queue := &struct {
		header
		flags, family, count uint32
		priorities           *float32
	}{header: header{kind: 2}, family: p.queueFamily, count: 1, priorities: new(float32(1))}
	info := &struct {
		header
		flags, queueCount uint32
		queues            unsafe.Pointer
		_                 [2]uint64
		extensionCount    uint32
		extensions        **byte
		_                 uint64
	}{
		header: header{3, chain(features)}, queueCount: 1, queues: unsafe.Pointer(queue),
		extensionCount: uint32(len(extensions)), extensions: unsafe.SliceData(extensions),
	}
	d := &Device{Physical: p, types: p.memory().types}
	if err := try("vkCreateDevice", p.handle, uintptr(unsafe.Pointer(info)), 0, uintptr(unsafe.Pointer(&d.handle))); err != nil {
		return nil, err
	}
	call("vkGetDeviceQueue", d.handle, uintptr(p.queueFamily), 0, uintptr(unsafe.Pointer(&d.queue)))
	if err := errors.Join(d.createLayout(), d.createCommandPool()); err != nil {
		d.Close()
		return nil, err
	}
	return d, nil
}

// chain links one struct for each type that the features have.
func chain(features []feature) (first unsafe.Pointer) {
	sets := map[uint32]*featureSet{}
	for _, f := range features {
		if sets[f.kind] == nil {
			sets[f.kind] = &featureSet{header: header{f.kind, first}}
			first = unsafe.Pointer(sets[f.kind])
		}
		sets[f.kind].flags[f.index] = 1
	}
	return first
}

// createLayout makes the one layout of all pipelines, which has push constants and nothing else.
func (d *Device) createLayout() error {
	// VkPipelineLayoutCreateInfo.
	info := &struct {
		header
		_          [2]uint64
		rangeCount uint32
		ranges     *[3]uint32
	}{header: header{kind: 30}, rangeCount: 1, ranges: &[3]uint32{computeStage, 0, MaxArgumentBytes}}
	return try("vkCreatePipelineLayout", d.handle, uintptr(unsafe.Pointer(info)), 0, uintptr(unsafe.Pointer(&d.layout)))
}

func (d *Device) createCommandPool() error {
	const resettable = 2
	// VkCommandPoolCreateInfo.
	info := &struct {
		header
		flags, family uint32
	}{header{kind: 39}, resettable, d.queueFamily}
	return try("vkCreateCommandPool", d.handle, uintptr(unsafe.Pointer(info)), 0, uintptr(unsafe.Pointer(&d.commandPool)))
}

// Close must come after all work has finished, and all that was made from the device has been destroyed.
func (d *Device) Close() {
	call("vkDestroyCommandPool", d.handle, d.commandPool, 0)
	call("vkDestroyPipelineLayout", d.handle, d.layout, 0)
	call("vkDestroyDevice", d.handle, 0)
}

// Pipeline is a compiled kernel.
type Pipeline uintptr

// Compile compiles SPIR-V. Specialization constant i gets constants[i].
func (d *Device) Compile(code, constants []uint32) (pipeline Pipeline, err error) {
	// VkShaderModuleCreateInfo.
	source := &struct {
		header
		flags uint32
		size  int
		code  *uint32
	}{header: header{kind: 16}, size: 4 * len(code), code: &code[0]}
	var module uintptr
	if err := try("vkCreateShaderModule", d.handle, uintptr(unsafe.Pointer(source)), 0, uintptr(unsafe.Pointer(&module))); err != nil {
		return 0, err
	}
	defer call("vkDestroyShaderModule", d.handle, module, 0)
	// VkSpecializationMapEntry and VkSpecializationInfo.
	type entry struct {
		id, offset uint32
		size       int
	}
	entries := make([]entry, len(constants))
	for i := range entries {
		entries[i] = entry{uint32(i), uint32(4 * i), 4}
	}
	specialization := &struct {
		count   uint32
		entries *entry
		size    int
		data    *uint32
	}{uint32(len(entries)), unsafe.SliceData(entries), 4 * len(constants), unsafe.SliceData(constants)}
	// VkComputePipelineCreateInfo, around a VkPipelineShaderStageCreateInfo.
	info := &struct {
		header
		flags             uint32
		stageHeader       header
		stageFlags, stage uint32
		module            uintptr
		entryPoint        *byte
		specialization    unsafe.Pointer
		layout, _, _      uintptr
	}{
		header: header{kind: 29}, stageHeader: header{kind: 18}, stage: computeStage, module: module,
		entryPoint: cString("main"), specialization: unsafe.Pointer(specialization), layout: d.layout,
	}
	err = try("vkCreateComputePipelines", d.handle, 0, 1, uintptr(unsafe.Pointer(info)), 0, uintptr(unsafe.Pointer(&pipeline)))
	return pipeline, err
}

// DestroyPipeline frees a pipeline that no unfinished work uses.
func (d *Device) DestroyPipeline(p Pipeline) { call("vkDestroyPipeline", d.handle, uintptr(p), 0) }

// Timeline is a counter that submissions raise as they finish.
type Timeline uintptr

// NewTimeline starts one at zero.
func (d *Device) NewTimeline() (t Timeline, err error) {
	// VkSemaphoreTypeCreateInfo and VkSemaphoreCreateInfo.
	kind := &struct {
		header
		isTimeline uint32
		initial    uint64
	}{header: header{kind: 1000207002}, isTimeline: 1}
	info := &struct {
		header
		flags uint32
	}{header: header{9, unsafe.Pointer(kind)}}
	err = try("vkCreateSemaphore", d.handle, uintptr(unsafe.Pointer(info)), 0, uintptr(unsafe.Pointer(&t)))
	return t, err
}

// DestroyTimeline frees a timeline that no unfinished work uses.
func (d *Device) DestroyTimeline(t Timeline) { call("vkDestroySemaphore", d.handle, uintptr(t), 0) }

// Value reads a timeline.
func (d *Device) Value(t Timeline) (value uint64, err error) {
	err = try("vkGetSemaphoreCounterValue", d.handle, uintptr(t), uintptr(unsafe.Pointer(&value)))
	return value, err
}

// Raise sets a timeline from the host.
func (d *Device) Raise(t Timeline, value uint64) error {
	// VkSemaphoreSignalInfo.
	info := &struct {
		header
		timeline Timeline
		value    uint64
	}{header{kind: 1000207005}, t, value}
	return try("vkSignalSemaphore", d.handle, uintptr(unsafe.Pointer(info)))
}

// Wait waits until a timeline has a value, or patience runs out.
func (d *Device) Wait(t Timeline, value uint64, patience time.Duration) error {
	// VkSemaphoreWaitInfo.
	info := &struct {
		header
		flags, count uint32
		timeline     *Timeline
		value        *uint64
	}{header: header{kind: 1000207004}, count: 1, timeline: &t, value: &value}
	if err := try("vkWaitSemaphores", d.handle, uintptr(unsafe.Pointer(info)), uintptr(patience)); !errors.Is(err, timeout) {
		return err
	}
	return nil
}

// Point is a value of a timeline.
type Point struct {
	Timeline Timeline
	Value    uint64
}

// Submit queues commands that start once the first point is reached, and then reach the second.
func (d *Device) Submit(after, then Point, commands ...Commands) error {
	const allStages = 0x10000
	// VkTimelineSemaphoreSubmitInfo and VkSubmitInfo.
	values := &struct {
		header
		waitCount   uint32
		waits       *uint64
		signalCount uint32
		signals     *uint64
	}{header{kind: 1000207003}, 1, &after.Value, 1, &then.Value}
	info := &struct {
		header
		waitCount    uint32
		waits        *Timeline
		stages       *uint32
		commandCount uint32
		commands     *Commands
		signalCount  uint32
		signals      *Timeline
	}{header{4, unsafe.Pointer(values)}, 1, &after.Timeline, new(uint32(allStages)), uint32(len(commands)), &commands[0], 1, &then.Timeline}
	return try("vkQueueSubmit", d.queue, 1, uintptr(unsafe.Pointer(info)), 0)
}
