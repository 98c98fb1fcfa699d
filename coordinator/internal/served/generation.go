package served

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/lockstep/lockstep/internal/files/checkpoint"
)

// chooseGeneration applies --generation-config. The model's own end tokens hold whatever it says.
func chooseGeneration(choice string, own checkpoint.Generation) (checkpoint.Generation, error) {
	switch choice {
	case "", "auto":
		return own, nil
	case "vllm":
		return checkpoint.Generation{EOS: own.EOS}, nil
	}
	if _, err := os.Stat(filepath.Join(choice, checkpoint.GenerationFile)); err != nil {
		return own, fmt.Errorf("--generation-config: %w: use auto, vllm, or a folder that holds a %s", err, checkpoint.GenerationFile)
	}
	chosen, err := checkpoint.ReadGeneration(choice)
	chosen.EOS, chosen.IsOperators = append(chosen.EOS, own.EOS...), true
	return chosen, err
}
