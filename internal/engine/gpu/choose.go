package gpu

import (
	"errors"
	"fmt"
	"log/slog"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/lockstep/lockstep/internal/engine/device"
)

// These are the values of --device that name no GPU.
const (
	Auto = "auto"
	CPU  = "cpu"
)

// Number reads a name that Name wrote.
func Number(name string) (number int, ok bool) {
	digits, isVulkan := strings.CutPrefix(name, "vulkan:")
	number, err := strconv.Atoi(digits)
	return number, isVulkan && err == nil && number >= 0
}

// foreignName matches the way in which other servers number GPUs, as in CUDA0, Vulkan1 or cuda:0.
var foreignName = regexp.MustCompile(`^[a-z]+:?(\d{1,4})$`)

// Chooser turns the value of --device into devices.
type Chooser struct {
	// List and Prove are this package's List, and a call of Open.
	List  func() ([]device.Description, error)
	Prove func(number int) error
	// IsOnHost says that the kernel knows of a GPU, whatever Vulkan does.
	IsOnHost bool
	Log      *slog.Logger
}

// NewChooser chooses among this host's devices.
func NewChooser(log *slog.Logger) Chooser {
	prove := func(number int) error {
		opened, _, err := Open(number)
		if err == nil {
			opened.Close()
		}
		return err
	}
	return Chooser{List, prove, isOnHost(), log}
}

// Choose returns a device for each of a host's workers in turn, as "cpu" or "vulkan:N". A list of one stands for all
// of them, and else those beyond the list get the CPU. Only vulkan:N insists: any other name of a GPU gives way to the CPU.
func (c Chooser) Choose(value string, workers int) (chosen []string, err error) {
	names := strings.Split(strings.ToLower(value), ",")
	for _, name := range names {
		name = strings.TrimSpace(name)
		number, insists := Number(name)
		switch numbered := foreignName.FindStringSubmatch(name); {
		case name == CPU || name == "none":
			chosen = append(chosen, CPU)
		case insists:
			if err := c.check(number); err != nil {
				return nil, fmt.Errorf("--device %s: %w", name, err)
			}
			chosen = append(chosen, Name(number))
		case strings.HasPrefix(name, "vulkan:") || len(names) > 1 && numbered == nil:
			return nil, fmt.Errorf("--device %q: use auto, cpu, vulkan:N, or a list of the last two, as in vulkan:0,vulkan:1", value)
		case numbered != nil:
			place, _ := strconv.Atoi(numbered[1])
			chosen = append(chosen, c.usable(name, place, 1)[0])
		default:
			return c.usable(name, 0, workers), nil
		}
	}
	return chosen, nil
}

// check refuses at once what a worker would refuse only after the model has been downloaded.
func (c Chooser) check(number int) error {
	all, err := c.List()
	switch {
	case err != nil:
		return err
	case number >= len(all):
		return errors.New("this host has no such device: see `lockstep devices`")
	case all[number].Problem != "":
		return fmt.Errorf("%s cannot be used, because %s: update its driver, or use --device cpu", all[number].Model, all[number].Problem)
	}
	return nil
}

// usable returns so many devices: the real GPUs from a place on that pass their self-test, and then the CPU.
func (c Chooser) usable(asked string, from, count int) (names []string) {
	all, err := c.List()
	for _, number := range realGPUs(all)[min(from, len(realGPUs(all))):] {
		if len(names) == count {
			break
		}
		if err := c.Prove(number); err != nil {
			c.Log.Warn("a GPU is not used", "reason", err)
			continue
		}
		names = append(names, Name(number))
	}
	switch {
	case len(names) == count:
	case len(names) > 0:
		c.Log.Warn("there are fewer usable GPUs than local ranks, so the others run on the CPU", "gpus", len(names))
	case err != nil && c.IsOnHost:
		c.Log.Warn("this host has a GPU, but the model runs on the CPU", "reason", err)
	case asked != Auto:
		c.Log.Info("--device " + asked + " has no effect: there is no usable GPU, so the model runs on the CPU")
	}
	return append(names, slices.Repeat([]string{CPU}, count-len(names))...)
}

// realGPUs leaves out software drivers, a card's second driver, and also integrated GPUs if there is any other.
func realGPUs(all []device.Description) []int {
	var discrete, integrated []int
	for number, d := range all {
		isTwin := d.UUID != [16]byte{} && slices.ContainsFunc(all[:number], func(other device.Description) bool { return other.UUID == d.UUID })
		switch {
		case d.IsSoftware || isTwin:
		case d.IsIntegrated:
			integrated = append(integrated, number)
		default:
			discrete = append(discrete, number)
		}
	}
	if discrete == nil {
		return integrated
	}
	return discrete
}
