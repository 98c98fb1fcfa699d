package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/lockstep/lockstep/coordinator"
	"github.com/lockstep/lockstep/internal/engine/cpu"
	"github.com/lockstep/lockstep/internal/engine/device"
	"github.com/lockstep/lockstep/internal/engine/gpu"
	"github.com/lockstep/lockstep/internal/host"
)

func newDevicesCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "devices",
		Short: "List this host's devices, and test that each GPU gives the CPU's bits",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			isa, err := cpu.ISA()
			if err != nil {
				return err
			}
			out := cmd.OutOrStdout()
			writeDevice(out, gpu.CPU, host.CPUName(),
				fmt.Sprintf("%s kernels, %s", isa, host.Plural(host.DefaultThreads(), "core")), "memory: "+host.Size(host.FreeBytes())+" free")
			all, err := gpu.List()
			if len(all) == 0 {
				_, err = fmt.Fprintln(out, "no GPU:", cmp.Or(err, errors.New("the Vulkan drivers list none")))
				return err
			}
			for number, described := range all {
				writeDevice(out, gpu.Name(number), described.Model, testDevice(number, described)...)
			}
			return nil
		},
	}
}

func writeDevice(out io.Writer, name, model string, facts ...string) {
	// A failed write to the terminal has nowhere to be reported.
	_, _ = fmt.Fprintf(out, "%s: %s\n  %s\n", name, model, strings.Join(facts, "\n  "))
}

// testDevice runs a GPU's self-test, and returns what there is to say of the GPU.
func testDevice(number int, d device.Description) []string {
	if d.Problem != "" {
		return []string{"refused: " + d.Problem}
	}
	facts := []string{"driver: " + d.Driver, fmt.Sprintf("memory: %s free of %s", host.Size(d.FreeBytes), host.Size(d.TotalBytes))}
	if d.IsSoftware {
		facts = append(facts, "a software driver, which --device auto never takes")
	}
	opened, trials, err := gpu.Open(number)
	for _, trial := range trials {
		if trial.Err != nil {
			facts = append(facts, fmt.Sprintf("self-test with %s: failed in %v", trial.Kernels, trial.Err))
		}
	}
	if err != nil {
		return append(facts, "refused: it cannot give the CPU's bits")
	}
	opened.Close()
	return append(facts, fmt.Sprintf("self-test with %s: passed", opened.Kernels))
}

const maxLocalGPUs = 64

// deviceFlags say where a server's local workers compute.
type deviceFlags struct{ device, gpuLayers string }

func (f *deviceFlags) add(flags *pflag.FlagSet) {
	flags.StringVar(&f.device, "device", gpu.Auto, "(-dev) where local workers compute: auto, cpu, vulkan:N, or a `list` with one for each")
	flags.StringVar(&f.gpuLayers, "n-gpu-layers", "all", "(-ngl) `N` layers on the GPU and the others on the CPU, as two pipeline stages")
	// It is listed with the flags of llama-server.
	_ = flags.MarkHidden("n-gpu-layers")
}

// translate tests the GPUs that it picks by itself.
func (f *deviceFlags) translate(cfg *coordinator.Config, flags *pflag.FlagSet) (err error) {
	layers := -1
	if f.gpuLayers != "all" && f.gpuLayers != "auto" {
		if layers, err = strconv.Atoi(f.gpuLayers); err != nil {
			return fmt.Errorf("--n-gpu-layers %q: give a number of layers, or all", f.gpuLayers)
		}
	}
	cfg.GPULayers = max(layers, 0)
	if layers == 0 || cfg.LocalWorkers < 0 {
		cfg.Devices = []string{gpu.CPU}
		if flags.Changed("device") && f.device != gpu.CPU {
			cfg.Log.Info("--device has no effect: no layer is computed on a GPU of this host")
		}
		return nil
	}
	cfg.Devices, err = gpu.NewChooser(cfg.Log).Choose(f.device, localRanks(cfg))
	return err
}

// localRanks is the most ranks that the server may start on this host.
func localRanks(cfg *coordinator.Config) int {
	if cfg.LocalWorkers > 0 {
		return cfg.LocalWorkers
	}
	ranks := 1
	// Sizes that are out of range are refused later, by their names.
	for _, size := range []int{cfg.TensorParallel, cfg.SequenceParallel, cfg.PipelineParallel, max(1, cfg.DataParallel) + cfg.PrefillReplicas} {
		ranks = min(ranks*min(max(1, size), maxLocalGPUs), maxLocalGPUs)
	}
	return ranks
}
