//go:build vulkan

package vk

import "unsafe"

// Commands is a command buffer.
type Commands uintptr

// NewCommands makes a command buffer that lasts as long as the device.
func (d *Device) NewCommands() (c Commands, err error) {
	// VkCommandBufferAllocateInfo.
	info := &struct {
		header
		pool         uintptr
		level, count uint32
	}{header: header{kind: 40}, pool: d.commandPool, count: 1}
	err = try("vkAllocateCommandBuffers", d.handle, uintptr(unsafe.Pointer(info)), uintptr(unsafe.Pointer(&c)))
	return c, err
}

// Begin drops what was recorded, which must have finished.
func (c Commands) Begin() error {
	const submittedOnce = 1
	// VkCommandBufferBeginInfo.
	info := &struct {
		header
		flags uint32
		_     uintptr
	}{header: header{kind: 42}, flags: submittedOnce}
	return try("vkBeginCommandBuffer", uintptr(c), uintptr(unsafe.Pointer(info)))
}

// End ends the recording.
func (c Commands) End() error { return try("vkEndCommandBuffer", uintptr(c)) }

// Dispatch runs a grid of workgroups.
func (d *Device) Dispatch(c Commands, p Pipeline, arguments []byte, grid [3]int) {
	const computeBinding = 1
	call("vkCmdBindPipeline", uintptr(c), computeBinding, uintptr(p))
	call("vkCmdPushConstants", uintptr(c), d.layout, computeStage, 0, uintptr(len(arguments)), uintptr(unsafe.Pointer(&arguments[0])))
	call("vkCmdDispatch", uintptr(c), uintptr(grid[0]), uintptr(grid[1]), uintptr(grid[2]))
}

// Copy copies all of src to the start of dst.
func (c Commands) Copy(dst, src Span) {
	// VkBufferCopy.
	region := &[3]int64{src.offset, dst.offset, src.Size}
	call("vkCmdCopyBuffer", uintptr(c), src.buffer, dst.buffer, 1, uintptr(unsafe.Pointer(region)))
}

// These are bits of VkPipelineStageFlags and VkAccessFlags.
const (
	computeAndTransfer = 0x800 | 0x1000
	hostStage          = 0x4000
	deviceWrites       = 0x40 | 0x1000
	deviceReads        = 0x20 | 0x800
	hostReads          = 0x2000
)

// memoryBarrier is a VkMemoryBarrier.
type memoryBarrier struct {
	header
	before, after uint32
}

var (
	forDevice = &memoryBarrier{header{kind: 46}, deviceWrites, deviceReads | deviceWrites}
	forHost   = &memoryBarrier{header{kind: 46}, deviceWrites, hostReads}
)

// Barrier makes later commands wait for all earlier ones, and see what those wrote.
func (c Commands) Barrier() {
	call("vkCmdPipelineBarrier", uintptr(c), computeAndTransfer, computeAndTransfer, 0, 1, uintptr(unsafe.Pointer(forDevice)), 0, 0, 0, 0)
}

// HostBarrier lets the host see what earlier commands wrote, once they have finished.
func (c Commands) HostBarrier() {
	call("vkCmdPipelineBarrier", uintptr(c), computeAndTransfer, hostStage, 0, 1, uintptr(unsafe.Pointer(forHost)), 0, 0, 0, 0)
}
