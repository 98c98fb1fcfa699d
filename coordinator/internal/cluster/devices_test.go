package cluster

import (
	"strings"
	"testing"
	"time"

	"github.com/lockstep/lockstep/coordinator/internal/deploy"
	"github.com/lockstep/lockstep/coordinator/internal/stall"
	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/layout"
	"github.com/lockstep/lockstep/internal/wire"
)

const gib = 1 << 30

// eightB has about the sizes of an 8B model in Q8_0.
type eightB struct{}

func (eightB) Bytes(layout.Layout, int) (weights, page int64)          { return 8 * gib, 2 << 20 }
func (eightB) LayerPageBytes(layout.Layout, int) int64                 { return 64 << 10 }
func (eightB) DrafterFor(layout.Layout, int, bool) *wire.Drafter       { return nil }
func (eightB) StateBytes(layout.Layout, int) int64                     { return 0 }
func (eightB) LayerStateBytes(layout.Layout, int) int64                { return 0 }
func (eightB) MissingCapabilities([]string) []string                   { return nil }
func (eightB) Window() int                                             { return 0 }
func (eightB) WindowBytes(layout.Layout, int) (page, windowPage int64) { return 0, 0 }
func (eightB) MissingTypes([]string) []string                          { return nil }

// join has one worker join a server of one rank, and returns its refusal or its assignment.
func join(hello wire.Hello, kv deploy.KV) (refusal string, assignment *wire.Assignment) {
	now := new(stall.Clock).Read(time.Unix(1e9, 0))
	c := New(Settings{
		Topology: deploy.Topology{Layouts: []layout.Layout{layout.Single()}, Decoders: 1},
		KV:       kv, MemoryUtilization: 0.9, StepBytes: gib * 3 / 2, MaxWorkers: 1, Model: eightB{}, StallTimeout: time.Second,
	}, now)
	hello.Worker, hello.Proof = "w", wire.Proof("", "w")
	hello.OldestProtocol, hello.Protocol, hello.Arithmetic = wire.OldestProtocol, wire.Protocol, arch.ArithmeticVersion
	idle := func(int) stall.Flight { return stall.Flight{} }
	for _, event := range []Event{Hello{Hello: &hello}, Beat{&wire.Beat{Worker: "w"}}, Supervise{Flight: idle}} {
		for _, effect := range c.Handle(now, event) {
			switch e := effect.(type) {
			case SendWelcome:
				refusal = e.Welcome.Refusal
			case SendOrder:
				assignment = e.Order.Assign
			}
		}
	}
	return refusal, assignment
}

func TestPagesFollowTheDevicesMemory(t *testing.T) {
	byDefault := deploy.KV{Context: 8192, Longest: 8192, Pages: 2048, IsDefault: true}
	byFlag := deploy.KV{Context: 8192, Longest: 8192, Pages: 600}
	for name, c := range map[string]struct {
		hello wire.Hello
		kv    deploy.KV
		pages int
	}{
		"a GPU fills its share":              {wire.Hello{Device: "vulkan:0", HasOwnMemory: true, FreeBytes: 80 * gib}, byDefault, 64 * 512},
		"unless a flag says otherwise":       {wire.Hello{Device: "vulkan:0", HasOwnMemory: true, FreeBytes: 80 * gib}, byFlag, 600},
		"a small one leaves room for a step": {wire.Hello{Device: "vulkan:0", HasOwnMemory: true, FreeBytes: 11 * gib}, byDefault, 768},
		"a layer fits one allocation":        {wire.Hello{Device: "vulkan:0", HasOwnMemory: true, FreeBytes: 80 * gib, MaxLayerBytes: gib}, byDefault, 16384},
		"an integrated one leaves memory":    {wire.Hello{Device: "vulkan:0", FreeBytes: 80 * gib}, byDefault, 2048},
		"a CPU reserves without taking":      {wire.Hello{FreeBytes: 10 * gib}, byDefault, 2048},
	} {
		if refusal, assignment := join(c.hello, c.kv); assignment == nil || assignment.Pages != c.pages {
			t.Errorf("%s: got %+v (%s), want %d pages", name, assignment, refusal, c.pages)
		}
	}
}

func TestUnfitGPUIsRefusedInTheHandshake(t *testing.T) {
	for want, hello := range map[string]wire.Hello{
		"failed its self-test": {DeviceFailure: "vulkan:0 failed its self-test", FreeBytes: 80 * gib},
		"9.0 GiB of memory free and the smallest rank needs 9.5 GiB": {Device: "vulkan:0", HasOwnMemory: true, FreeBytes: 9 * gib},
	} {
		if refusal, assignment := join(hello, deploy.KV{Longest: 8192}); assignment != nil || !strings.Contains(refusal, want) {
			t.Errorf("got %q, want %q", refusal, want)
		}
	}
}
