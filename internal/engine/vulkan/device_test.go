//go:build vulkan

package vulkan_test

import (
	"errors"
	"sync"
	"testing"

	"github.com/lockstep/lockstep/internal/engine/device"
	"github.com/lockstep/lockstep/internal/engine/vulkan"
	"github.com/lockstep/lockstep/internal/engine/vulkan/vulkantest"
	"github.com/lockstep/lockstep/internal/fault"
)

// scene is a device with a row of values, and room for its norm.
type scene struct {
	*vulkan.Device
	x, normed device.Tensor
}

func newScene(t *testing.T) scene {
	dev := vulkantest.Open(t, vulkan.Options{Arithmetic: vulkan.Native})
	memory, err := dev.Allocate(1 << 20)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(memory.Close)
	scratch := device.NewScratch(memory)
	s := scene{dev, scratch.Tensor(1, 32), scratch.Tensor(1, 32)}
	clear(dev.Write(s.x))
	return s
}

func (s scene) compute(layer int) {
	s.Mark(layer, fault.MLP)
	s.Normalize(s.normed, s.x, &device.Norm{Size: 32, Epsilon: 1, Weight: s.x})
}

// watcher releases a hung queue once it has been told of the layer that hangs twice, and counts progress between the two.
type watcher struct {
	release             func()
	sightings, progress int
	last                int
}

func (w *watcher) Progress() {
	if w.sightings == 1 {
		w.progress++
	}
}

func (w *watcher) At(layer int, _ fault.Phase) {
	w.last = layer
	if layer != 3 {
		return
	}
	w.sightings++
	if w.sightings == 2 {
		w.release()
	}
}

func TestHungQueueShowsItsLayerAndNoProgress(t *testing.T) {
	s, w := newScene(t), &watcher{}
	s.Watch(w)
	for layer := range 6 {
		if layer == 3 {
			w.release = sync.OnceFunc(s.Hang())
		}
		s.compute(layer)
	}
	if _, err := s.Read(s.normed); err != nil || w.sightings < 2 || w.progress > 0 || w.last != 5 {
		t.Errorf("got %v, and the watcher saw %+v", err, w)
	}
}

func TestLostDeviceFailsEveryLaterWait(t *testing.T) {
	s := newScene(t)
	s.compute(0)
	s.Lose()
	s.compute(1)
	_, readErr := s.Read(s.normed)
	_, allocateErr := s.Allocate(1)
	if !errors.Is(readErr, device.ErrLost) || !errors.Is(allocateErr, device.ErrLost) {
		t.Errorf("got %v and %v", readErr, allocateErr)
	}
}

func TestMemoryBeyondTheBudgetIsRefusedAndHarmsNothing(t *testing.T) {
	s := newScene(t)
	if _, err := s.Allocate(1 << 50); !errors.Is(err, device.ErrNoMemory) {
		t.Errorf("got %v", err)
	}
	s.compute(0)
	if _, err := s.Read(s.normed); err != nil {
		t.Error(err)
	}
}
