package checkpoint

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
)

// TorchFile is the name under which Arctic's trainer stores a speculator's weights.
const TorchFile = "pytorch_model.bin"

// IsSpeculator reports whether a folder's config.json describes an LSTM or MLP speculator, which is no decoder.
func IsSpeculator(dir string) bool {
	var config struct {
		ModelType string `json:"model_type"`
	}
	text, _ := os.ReadFile(filepath.Join(dir, ConfigFile)) // whoever opens the folder reports it
	return json.Unmarshal(bytes.TrimPrefix(text, []byte("\ufeff")), &config) == nil && config.ModelType == "mlp_speculator"
}
