//go:build !(amd64 || arm64) || purego

package cpu

import "sync/atomic"

func accelerated() []*isa { return nil }

func relax() {}

func increment(counter *uint64) { atomic.AddUint64(counter, 1) }
