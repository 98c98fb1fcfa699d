package gpu

import (
	"errors"
	"log/slog"
	"strings"
	"testing"

	"github.com/lockstep/lockstep/internal/engine/device"
)

func TestChoose(t *testing.T) {
	software, integrated, discrete := device.Description{IsSoftware: true}, device.Description{IsIntegrated: true}, device.Description{}
	inexact := device.Description{Model: "inexact"}
	for _, c := range []struct {
		value     string
		workers   int
		host      []device.Description
		want, log string
	}{
		{"auto", 1, []device.Description{software}, "cpu", ""},
		{"auto", 2, []device.Description{integrated, discrete, software, discrete}, "vulkan:1 vulkan:3", ""},
		{"auto", 1, []device.Description{software, integrated}, "vulkan:1", ""},
		{"auto", 3, []device.Description{discrete}, "vulkan:0 cpu cpu", "fewer usable GPUs"},
		{"auto", 1, []device.Description{inexact, discrete}, "vulkan:1", "a GPU is not used"},
		{"auto", 2, []device.Description{{UUID: [16]byte{1}}, {UUID: [16]byte{1}}, {UUID: [16]byte{2}}}, "vulkan:0 vulkan:2", ""},
		{"cuda", 1, []device.Description{software}, "cpu", "--device cuda has no effect"},
		{"CUDA1,CUDA0", 2, []device.Description{integrated, discrete, discrete}, "vulkan:2 vulkan:1", ""},
		{"Vulkan0", 1, []device.Description{software}, "cpu", "has no effect"},
		{"none", 1, []device.Description{discrete}, "cpu", ""},
		{"vulkan:0, cpu", 2, []device.Description{software}, "vulkan:0 cpu", ""},
		{"vulkan:1", 1, []device.Description{discrete}, "no such device", ""},
		{"vulkan:x", 1, nil, "use auto, cpu, vulkan:N", ""},
		{"auto,cpu", 2, nil, "use auto, cpu, vulkan:N", ""},
		{"vulkan:0", 1, []device.Description{{Problem: "it lacks shaderInt64"}}, "lacks shaderInt64", ""},
	} {
		var log strings.Builder
		chooser := Chooser{
			List: func() ([]device.Description, error) { return c.host, nil }, Log: slog.New(slog.NewTextHandler(&log, nil)),
			Prove: func(number int) error {
				if c.host[number] == inexact {
					return errors.New("wrong bits")
				}
				return nil
			},
		}
		chosen, err := chooser.Choose(c.value, c.workers)
		if got := strings.Join(chosen, " "); got != c.want && (err == nil || !strings.Contains(err.Error(), c.want)) {
			t.Errorf("%s: got %q (%v), want %q", c.value, got, err, c.want)
		}
		if !strings.Contains(log.String(), c.log) || c.log == "" && log.Len() > 0 {
			t.Errorf("%s: the log is %q, want %q", c.value, log.String(), c.log)
		}
	}
}

func TestDefaultBuildNamesTheOtherWhenItSeesAGPU(t *testing.T) {
	var log strings.Builder
	chooser := Chooser{List: func() ([]device.Description, error) { return nil, ErrNotBuilt }, IsOnHost: true, Log: slog.New(slog.NewTextHandler(&log, nil))}
	if chosen, err := chooser.Choose(Auto, 1); err != nil || chosen[0] != CPU || !strings.Contains(log.String(), "-tags vulkan") {
		t.Errorf("got %v (%v), and the log %q", chosen, err, log.String())
	}
	if _, err := chooser.Choose("vulkan:0", 1); !errors.Is(err, ErrNotBuilt) {
		t.Errorf("got %v", err)
	}
}
