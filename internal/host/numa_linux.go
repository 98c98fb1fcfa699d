package host

import (
	"errors"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// These are modes of set_mempolicy(2).
const (
	defaultPolicy   = 0
	preferredPolicy = 1
)

// bitmap is a set of CPUs or of nodes, as the kernel takes it.
type bitmap [maxListed / 64]uint64

func (b *bitmap) add(n int) { b[n/64] |= 1 << (n % 64) }

// HasMemoryPolicy reports whether the process was told where to take its memory, as by numactl --interleave.
func HasMemoryPolicy() bool {
	var mode int32
	_, _, errno := unix.RawSyscall6(unix.SYS_GET_MEMPOLICY, uintptr(unsafe.Pointer(&mode)), 0, 0, 0, 0, 0)
	return errno == 0 && mode != defaultPolicy
}

// Confine keeps the calling thread on some nodes until release is called, and for good every process that it starts
// meanwhile. The goroutine must be locked to its thread, and the process must have no memory policy.
//
// A single node is preferred for memory, not required: a rank that outgrows it is then slower instead of being killed.
func Confine(nodes []Node) (release func(), err error) {
	var before, cpus bitmap
	for _, node := range nodes {
		for _, cpu := range node.CPUs {
			cpus.add(cpu)
		}
	}
	if err := affinity(unix.SYS_SCHED_GETAFFINITY, &before); err != nil {
		return nil, os.NewSyscallError("sched_getaffinity", err)
	}
	if err := affinity(unix.SYS_SCHED_SETAFFINITY, &cpus); err != nil {
		return nil, os.NewSyscallError("sched_setaffinity", err)
	}
	// Both calls only put back what the thread had.
	release = func() {
		_ = affinity(unix.SYS_SCHED_SETAFFINITY, &before)
		_ = setMemoryPolicy(defaultPolicy, new(bitmap))
	}
	if len(nodes) > 1 || !nodes[0].HasMemory {
		return release, nil
	}
	var preferred bitmap
	preferred.add(nodes[0].ID)
	// Containers often forbid this call. A page then comes from the node of the thread that first writes it, which is the same.
	err = setMemoryPolicy(preferredPolicy, &preferred)
	if err != nil && !errors.Is(err, unix.EPERM) && !errors.Is(err, unix.ENOSYS) {
		release()
		return nil, os.NewSyscallError("set_mempolicy", err)
	}
	return release, nil
}

// affinity gets or sets the calling thread's CPUs.
func affinity(call uintptr, cpus *bitmap) error {
	if _, _, errno := unix.RawSyscall(call, 0, unsafe.Sizeof(*cpus), uintptr(unsafe.Pointer(cpus))); errno != 0 {
		return errno
	}
	return nil
}

func setMemoryPolicy(mode uintptr, nodes *bitmap) error {
	if _, _, errno := unix.RawSyscall(unix.SYS_SET_MEMPOLICY, mode, uintptr(unsafe.Pointer(nodes)), maxListed); errno != 0 {
		return errno
	}
	return nil
}
