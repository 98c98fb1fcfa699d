package checkpoint

import (
	"path/filepath"

	"github.com/lockstep/lockstep/internal/files/userfile"
)

// TorchFile is the name under which Arctic's trainer stores a speculator's weights.
const TorchFile = "pytorch_model.bin"

// IsSpeculator reports whether a folder's config.json describes an LSTM or MLP speculator, which is no decoder.
func IsSpeculator(dir string) bool {
	var config struct {
		ModelType string `json:"model_type"`
	}
	err := userfile.ReadJSON(filepath.Join(dir, ConfigFile), &config) // Whoever opens the folder reports an error.
	return err == nil && config.ModelType == "mlp_speculator"
}
