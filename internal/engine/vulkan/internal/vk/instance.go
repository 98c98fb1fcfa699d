//go:build vulkan

package vk

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"unsafe"

	"github.com/ebitengine/purego"
	"golang.org/x/sys/unix"
)

const version13 = 1<<22 | 3<<12

// header starts every struct that can be chained: sType and pNext.
type header struct {
	kind uint32
	next unsafe.Pointer
}

// Instance is the process's connection to the drivers.
type Instance struct{ handle uintptr }

// NewInstance loads the drivers. The instance lasts as long as the process.
func NewInstance() (*Instance, error) {
	handle, err := library()
	if err != nil {
		return nil, err
	}
	if _, err := purego.Dlsym(handle, "vkCmdPipelineBarrier2"); err != nil {
		return nil, errors.New("the Vulkan loader is older than version 1.3: update it")
	}
	// VkApplicationInfo and VkInstanceCreateInfo.
	application := &struct {
		header
		name                      *byte
		version                   uint32
		engine                    *byte
		engineVersion, apiVersion uint32
	}{name: cString("lockstep"), apiVersion: version13}
	info := &struct {
		header
		flags       uint32
		application unsafe.Pointer
		_           [4]uint64
	}{header: header{kind: 1}, application: unsafe.Pointer(application)}
	instance := &Instance{}
	return instance, try("vkCreateInstance", uintptr(unsafe.Pointer(info)), 0, uintptr(unsafe.Pointer(&instance.handle)))
}

// Kind is a VkPhysicalDeviceType.
type Kind uint32

// These are the kinds that matter.
const (
	Integrated Kind = 1
	Discrete   Kind = 2
	Software   Kind = 4
)

// Physical describes one device.
type Physical struct {
	handle uintptr

	Name, Driver string
	Kind         Kind
	Vendor       uint32
	// UUID is the same for one card under two drivers.
	UUID [16]byte
	// MaxAllocation is the size of the largest buffer.
	MaxAllocation int64
	// Lacks lists what kernels need and the device does not have.
	Lacks      []string
	HasFloat64 bool
	// These say which controls of float32 arithmetic a kernel may declare.
	KeepsSubnormals, KeepsSignedZeros, RoundsToEven bool
	// Cooperative is the shape of its int8 cooperative matrices, or zero if it has none that fit.
	Cooperative Shape

	hasBudget   bool
	queueFamily uint32
}

// Shape is that of a product of M×K and K×N matrices.
type Shape struct{ M, N, K uint32 }

// Devices lists the devices in the driver's order.
func (in *Instance) Devices() ([]*Physical, error) {
	handles := make([]uintptr, 64)
	count := uint32(len(handles))
	if err := try("vkEnumeratePhysicalDevices", in.handle, uintptr(unsafe.Pointer(&count)), uintptr(unsafe.Pointer(&handles[0]))); err != nil {
		return nil, err
	}
	var devices []*Physical
	for _, handle := range handles[:count] {
		p := &Physical{handle: handle}
		devices = append(devices, p)
		if !p.readProperties() {
			p.Lacks = []string{"Vulkan 1.3"}
			continue
		}
		extensions := p.extensions()
		p.hasBudget = slices.Contains(extensions, budgetExtension)
		p.readQueues()
		if p.readFeatures() && slices.Contains(extensions, cooperativeExtension) {
			p.Cooperative = in.cooperativeShape(p)
		}
	}
	return devices, nil
}

const (
	budgetExtension      = "VK_EXT_memory_budget"
	cooperativeExtension = "VK_KHR_cooperative_matrix"
)

// readProperties reports whether the device has Vulkan 1.3.
func (p *Physical) readProperties() bool {
	// VkPhysicalDeviceProperties2, of which the limits are not read.
	properties := &struct {
		header
		apiVersion, driverVersion, vendor, device uint32
		kind                                      Kind
		name                                      [256]byte
		_                                         [1024]byte
	}{header: header{kind: 1000059001}}
	call("vkGetPhysicalDeviceProperties2", p.handle, uintptr(unsafe.Pointer(properties)))
	p.Name = unix.ByteSliceToString(properties.name[:])
	p.Kind = properties.kind
	p.Vendor = properties.vendor
	if properties.apiVersion < version13 {
		return false
	}
	// VkPhysicalDeviceFloatControlsProperties has each control for 16, 32 and 64 bits.
	controls := &struct {
		header
		_                                                [2]uint32
		signedZeros, subnormals, flushes, toEven, toZero [3]uint32
	}{header: header{kind: 1000197000}}
	// VkPhysicalDeviceDriverProperties.
	driver := &struct {
		header
		id         uint32
		name, info [256]byte
		_          uint32
	}{header: header{1000196000, unsafe.Pointer(controls)}}
	// VkPhysicalDeviceIDProperties, VkPhysicalDeviceMaintenance3Properties and VkPhysicalDeviceMaintenance4Properties.
	identity := &struct {
		header
		uuid [16]byte
		_    [32]byte
	}{header: header{1000071004, unsafe.Pointer(driver)}}
	allocations := &struct {
		header
		_       uint32
		largest uint64
	}{header: header{1000168000, unsafe.Pointer(identity)}}
	buffers := &struct {
		header
		largest uint64
	}{header: header{1000413001, unsafe.Pointer(allocations)}}
	properties.next = unsafe.Pointer(buffers)
	call("vkGetPhysicalDeviceProperties2", p.handle, uintptr(unsafe.Pointer(properties)))
	p.Driver = fmt.Sprintf("%s %s", unix.ByteSliceToString(driver.name[:]), unix.ByteSliceToString(driver.info[:]))
	p.UUID = identity.uuid
	p.MaxAllocation = int64(min(allocations.largest, buffers.largest, math.MaxInt64))
	p.KeepsSignedZeros = controls.signedZeros[1] != 0
	p.KeepsSubnormals = controls.subnormals[1] != 0
	p.RoundsToEven = controls.toEven[1] != 0
	return true
}

func (p *Physical) extensions() (names []string) {
	// VkExtensionProperties.
	list := make([]struct {
		name    [256]byte
		version uint32
	}, 1024)
	count := uint32(len(list))
	call("vkEnumerateDeviceExtensionProperties", p.handle, 0, uintptr(unsafe.Pointer(&count)), uintptr(unsafe.Pointer(&list[0])))
	for i := range count {
		names = append(names, unix.ByteSliceToString(list[i].name[:]))
	}
	return names
}

func (p *Physical) readQueues() {
	const compute = 2
	// VkQueueFamilyProperties starts with its flags.
	families := make([][6]uint32, 32)
	count := uint32(len(families))
	call("vkGetPhysicalDeviceQueueFamilyProperties", p.handle, uintptr(unsafe.Pointer(&count)), uintptr(unsafe.Pointer(&families[0])))
	family := slices.IndexFunc(families[:count], func(f [6]uint32) bool { return f[0]&compute != 0 })
	if family < 0 {
		p.Lacks = append(p.Lacks, "a compute queue")
		return
	}
	p.queueFamily = uint32(family)
}

// feature is one VkBool32, by the type of its struct and its place there.
type feature struct {
	name        string
	kind, index uint32
}

const coreFeatures = 1000059000

var (
	requiredFeatures = []feature{
		{"shaderInt64", coreFeatures, 40}, {"storageBuffer16BitAccess", 1000083000, 0}, {"timelineSemaphore", 1000207000, 0},
		{"bufferDeviceAddress", 1000257000, 0}, {"shaderIntegerDotProduct", 1000280000, 0}, {"maintenance4", 1000413000, 0},
	}
	float64Feature      = feature{"shaderFloat64", coreFeatures, 39}
	cooperativeFeatures = []feature{{"shaderInt8", 1000082000, 1}, {"vulkanMemoryModel", 1000211000, 0}, {"vulkanMemoryModelDeviceScope", 1000211000, 1}}
	// This one's struct may be used only with its extension.
	cooperativeFeature = feature{"cooperativeMatrix", 1000506000, 0}
)

// featureSet has room for any struct of features.
type featureSet struct {
	header
	flags [56]uint32
}

func (p *Physical) has(f feature) bool {
	core := &featureSet{header: header{kind: coreFeatures}}
	set := core
	if f.kind != coreFeatures {
		set = &featureSet{header: header{kind: f.kind}}
		core.next = unsafe.Pointer(set)
	}
	call("vkGetPhysicalDeviceFeatures2", p.handle, uintptr(unsafe.Pointer(core)))
	return set.flags[f.index] != 0
}

// readFeatures reports whether the device has what cooperative matrices need beside their extension.
func (p *Physical) readFeatures() bool {
	for _, f := range requiredFeatures {
		if !p.has(f) {
			p.Lacks = append(p.Lacks, f.name)
		}
	}
	p.HasFloat64 = p.has(float64Feature)
	return !slices.ContainsFunc(cooperativeFeatures, func(f feature) bool { return !p.has(f) })
}

// cooperativeShape picks the largest shape for int8 whose sides all divide 32.
func (in *Instance) cooperativeShape(p *Physical) (best Shape) {
	const signed8, signed32, subgroupScope = 3, 5, 3
	query := call("vkGetInstanceProcAddr", in.handle, uintptr(unsafe.Pointer(cString("vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR"))))
	if query == 0 || !p.has(cooperativeFeature) {
		return Shape{}
	}
	// VkCooperativeMatrixPropertiesKHR.
	list := make([]struct {
		header
		Shape
		types            [4]uint32
		saturates, scope uint32
	}, 256)
	for i := range list {
		list[i].kind = 1000506001
	}
	count := uint32(len(list))
	_, _, _ = purego.SyscallN(query, p.handle, uintptr(unsafe.Pointer(&count)), uintptr(unsafe.Pointer(&list[0])))
	for _, c := range list[:count] {
		isInt8 := c.types == [4]uint32{signed8, signed8, signed32, signed32} && c.saturates == 0 && c.scope == subgroupScope
		if isInt8 && 32%c.M == 0 && 32%c.N == 0 && 32%c.K == 0 && c.K%4 == 0 && c.M*c.N*c.K > best.M*best.N*best.K {
			best = c.Shape
		}
	}
	return best
}
