//go:build vulkan

package vulkan_test

import (
	"strings"
	"testing"

	"github.com/lockstep/lockstep/internal/engine/selftest"
	"github.com/lockstep/lockstep/internal/engine/vulkan"
	"github.com/lockstep/lockstep/internal/engine/vulkan/vulkantest"
)

func TestKernelsGiveTheCPUsBits(t *testing.T) {
	for _, options := range vulkantest.Adapter(t).Candidates() {
		t.Run(options.String(), func(t *testing.T) {
			dev := vulkantest.Open(t, options)
			for _, c := range selftest.Cases() {
				t.Run(c.Name, func(t *testing.T) {
					if err := c.Run(dev, selftest.Ordinary); err != nil {
						t.Error("ordinary inputs: ", err)
					}
					if options.Arithmetic == vulkan.Native {
						return
					}
					if err := c.Run(dev, selftest.Crafted); err != nil {
						t.Error("crafted inputs: ", err)
					}
				})
			}
		})
	}
}

func TestSelfTestSeesThatLavapipeFlushesSubnormals(t *testing.T) {
	if !strings.Contains(vulkantest.Adapter(t).Describe().Driver, "llvmpipe") {
		t.Skip("this test is about lavapipe")
	}
	dev := vulkantest.Open(t, vulkan.Options{Arithmetic: vulkan.Native})
	for _, c := range selftest.Cases()[:4] {
		if c.Run(dev, selftest.Crafted) == nil {
			t.Errorf("%s passes with native operations", c.Name)
		}
	}
}
