//go:build vulkan

// Package gpu_test runs the binary with the Vulkan back end, on the device that LOCKSTEP_TEST_VULKAN numbers.
package gpu_test

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/lockstep/lockstep/e2e/internal/rig"
	"github.com/lockstep/lockstep/internal/engine/vulkan/vulkantest"
	"github.com/lockstep/lockstep/internal/fault"
	"github.com/lockstep/lockstep/internal/modeltest"
	"github.com/lockstep/lockstep/internal/report"
)

func TestMain(m *testing.M) {
	if err := os.Setenv("GOFLAGS", os.Getenv("GOFLAGS")+" -tags=vulkan"); err != nil {
		panic(err)
	}
	rig.Main(m)
}

// theGPU skips the test if there is none.
func theGPU(t *testing.T) string {
	vulkantest.Adapter(t)
	return "vulkan:" + cmp.Or(os.Getenv("LOCKSTEP_TEST_VULKAN"), "0")
}

// A software driver shares the cores with everything else, so its steps are slow and uneven.
const patient = " --stall-timeout 20s --recovery-timeout 2m --num-gpu-blocks-override 64 "

func requests(maxTokens int) (all []rig.Request) {
	for seed, tokens := range []int{3, 40, 70} {
		all = append(all, rig.Request{"prompt": rig.Tokens(seed, tokens), "max_tokens": maxTokens, "ignore_eos": true, "seed": seed, "logprobs": 2})
	}
	return all
}

func onCPU(t *testing.T, model string, all ...rig.Request) []rig.Answer {
	s := rig.Serve(t, model, rig.Reference+" --device cpu -q q8_0")
	defer s.Kill()
	return s.InTurn(all...)
}

// expectDevices compares the beginnings of the names of the first group's devices.
func expectDevices(t *testing.T, s *rig.Server, want ...string) {
	t.Helper()
	ranks := s.Status().Groups[0].Ranks
	for i := range want {
		if len(ranks) != len(want) || !strings.HasPrefix(ranks[i].Device, want[i]) {
			t.Fatalf("the ranks are %+v, want the devices %v", ranks, want)
		}
	}
}

func TestDevicesShowsTheSelfTest(t *testing.T) {
	name := theGPU(t)
	devices := rig.Start(t, rig.Binary, "devices")
	// A software driver takes over a minute to compile the shaders of every mode, on one core.
	rig.Eventually(t, 6*rig.Patience, "the self-tests end", devices.Ended)
	output, code := devices.Output(), devices.Wait()
	_, section, _ := strings.Cut(output, name+": ")
	if code != 0 || !strings.HasPrefix(output, "cpu: ") || !strings.Contains(section, "memory: ") || !strings.Contains(section, ": passed") {
		t.Fatal(output)
	}
	if strings.Contains(section, "llvmpipe") && !strings.Contains(section, "self-test with native operations: failed") {
		t.Errorf("lavapipe flushes subnormals, but its native operations are not rejected:\n%s", output)
	}
}

func TestRealModelGivesTheCPUsBits(t *testing.T) {
	name, model := theGPU(t), modeltest.SmolLM(t)
	asked := rig.Request{"prompt": "The capital of France is", "max_tokens": 6, "temperature": 0, "logprobs": 5}
	s := rig.Serve(t, model, "-q q8_0 --device "+name+patient)
	expectDevices(t, s, name)
	rig.Same(t, s.InTurn(asked), onCPU(t, model, asked))
	s.NoStall()
}

func TestMixedRanksGiveOneCPURanksBits(t *testing.T) {
	name, model := theGPU(t), modeltest.Tiny(t, modeltest.Shape{})
	want := onCPU(t, model, requests(12)...)
	for flags, devices := range map[string][]string{
		"-tp 2 --device " + name + ",cpu": {name, "cpu"},
		"-pp 2 --device " + name + ",cpu": {name, "cpu"},
		"-ngl 3 --device " + name:         {"cpu", name},
	} {
		t.Run(flags, func(t *testing.T) {
			s := rig.Serve(t, model, "-q q8_0 "+flags+patient)
			expectDevices(t, s, devices...)
			rig.Same(t, s.Together(requests(12)...), want)
			s.NoStall()
		})
	}
}

func TestAutoNeverTakesASoftwareDriver(t *testing.T) {
	if !vulkantest.Adapter(t).Describe().IsSoftware {
		t.Skip("this test needs a host whose only Vulkan driver is software")
	}
	s := rig.Serve(t, modeltest.Tiny(t, modeltest.Shape{}), "--device cuda -ngl 999")
	expectDevices(t, s, "cpu")
	s.Await("--device cuda has no effect")
}

func TestPagesThatOneDeviceStoredTheOtherRestores(t *testing.T) {
	name, model := theGPU(t), modeltest.Tiny(t, modeltest.Shape{})
	asked := requests(8)[2]
	want := onCPU(t, model, asked)
	for _, devices := range [][2]string{{name, "cpu"}, {"cpu", name}} {
		flags := "-q q8_0 --kv-store file://" + filepath.Join(t.TempDir(), "pages") + patient + "--device "
		writer := rig.Serve(t, model, flags+devices[0])
		writer.InTurn(asked)
		rig.Eventually(t, rig.Patience, "the pages are stored", func() bool { return writer.Metric("lockstep_kv_store_written_total") >= 4 })
		writer.Kill()
		got := rig.Serve(t, model, flags+devices[1]).InTurn(asked)
		rig.Same(t, got, want)
		if got[0].Cached != 64 {
			t.Errorf("%s restored %d tokens from %s", devices[1], got[0].Cached, devices[0])
		}
	}
}

func TestCheckpointsAndWindowsPassBetweenDevices(t *testing.T) {
	name, asked := theGPU(t), requests(8)[2]
	for kind, shape := range map[string]modeltest.Shape{"recurrent": {Hybrid: true}, "windowed": {Window: 21, FullLayers: []int{1}}} {
		model := modeltest.Tiny(t, shape)
		want := onCPU(t, model, asked)
		for _, devices := range [][2]string{{name, "cpu"}, {"cpu", name}} {
			flags := "-q q8_0 --kv-store file://" + t.TempDir() + patient + "--device "
			writer := rig.Serve(t, model, flags+devices[0])
			rig.Same(t, writer.InTurn(asked), want)
			rig.Signal(t, writer.PID, syscall.SIGTERM)
			writer.Wait()
			got := rig.Serve(t, model, flags+devices[1]).InTurn(asked)
			if rig.Same(t, got, want); got[0].Cached != 64 {
				t.Errorf("%s: %s restored %d tokens from %s", kind, devices[1], got[0].Cached, devices[0])
			}
		}
	}
}

func TestNeuralDraftersRunOnTheGPU(t *testing.T) {
	name, model := theGPU(t), modeltest.Tiny(t, modeltest.Shape{})
	asked := rig.Request{"prompt": rig.Tokens(1, 20), "max_tokens": 150, "ignore_eos": true, "temperature": 0, "logit_bias": map[string]int{"97": 100}}
	want := onCPU(t, model, asked)
	for method, drafter := range map[string]string{
		"draft_model": modeltest.Tiny(t, modeltest.Shape{Layers: 1}), "arctic": modeltest.EchoSpeculator(t, 96, 512),
	} {
		s := rig.Serve(t, model, fmt.Sprintf(`-q q8_0 --device %s -sc {"method":%q,"model":%q,"enable_suffix_decoding":false}`, name, method, drafter)+rig.SteadyDrafts+patient)
		got := s.InTurn(asked)
		rig.Same(t, got, want)
		if got[0].Accepted == 0 {
			t.Errorf("no draft of the %s was accepted: %+v", method, s.Status().Speculation)
		}
		s.Kill()
	}
}

func TestStreamsOutliveTheirGPUOnACPUSpare(t *testing.T) {
	name, model := theGPU(t), modeltest.Tiny(t, modeltest.Shape{})
	want := onCPU(t, model, requests(30)...)
	for action, cause := range map[string]fault.Cause{"gpu-hang": fault.Stuck, "gpu-lost": fault.DeviceFailed} {
		t.Run(action, func(t *testing.T) {
			s := rig.Serve(t, model, "-q q8_0 --local-workers 2 --device "+name+",cpu --stall-timeout 5s --num-gpu-blocks-override 64 "+
				`-sc {"method":"none"} --inject step=10,layer=2,phase=mlp,action=`+action)
			expectDevices(t, s, name)
			rig.Same(t, s.ThroughFault(requests(30)...), want)
			stalls := s.Stalls()
			if len(stalls) != 1 || stalls[0].Cause != cause || stalls[0].Site != (fault.Site{Step: 10, Layer: 2, Phase: fault.MLP}) {
				t.Errorf("want one stall with the cause %s in layer 2, and got %v", cause, verdicts(stalls))
			}
			expectDevices(t, s, "cpu")
		})
	}
}

func verdicts(stalls []report.Stall) (all []string) {
	for _, s := range stalls {
		all = append(all, s.Verdict)
	}
	return all
}
