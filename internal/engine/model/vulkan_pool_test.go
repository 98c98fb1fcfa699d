//go:build vulkan

package model

import (
	"testing"

	"github.com/lockstep/lockstep/internal/layout"
)

func TestGPUGivesTheCPUsVectors(t *testing.T) {
	dev := exactGPU(t)
	for name, config := range poolingConfigs() {
		spec, chunks := poolingSpec(config, ""), inputs(config, 3, 140, 32)
		want := vectorsAlone(t, spec, chunks)
		expectVectors(t, name, mixedCluster(t, dev, spec, 0).vectors(chunks, false), want)
		spec.Layout = layout.Layout{Stages: 1, Tensor: 2, Sequence: 2}
		expectVectors(t, name+" beside CPUs", mixedCluster(t, dev, spec, 3).vectors(chunks, true), want)
	}
}
