package served

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/files/checkpoint"
	"github.com/lockstep/lockstep/internal/layout"
)

func TestF11LinearScalingMultipliesTheContextOnce(t *testing.T) {
	dir := t.TempDir()
	config := `{"model_type": "llama", "hidden_size": 128, "intermediate_size": 128, "num_hidden_layers": 1, "num_attention_heads": 2,
		"vocab_size": 256, "max_position_embeddings": 512, "rope_scaling": {"type": "linear", "factor": 4}}`
	if err := os.WriteFile(filepath.Join(dir, checkpoint.ConfigFile), []byte(config), 0o600); err != nil {
		t.Fatal(err)
	}
	const scaling = `{"rope_scaling": {"rope_type": "linear", "factor": %d}}`
	for overrides, want := range map[string]int{
		"": 2048, fmt.Sprintf(scaling, 4): 2048, fmt.Sprintf(scaling, 2): 1024, `{"max_position_embeddings": 700}`: 700,
	} {
		m, err := Open(t.Context(), Settings{Model: dir, Overrides: overrides, DummyWeights: true, Layout: layout.Single()})
		if err != nil || m.Config.Context != want {
			t.Fatalf("with %q: got %+v and %v, want a context of %d", overrides, m, err, want)
		}
		if stored, _ := checkpoint.ReadConfig(dir); overrides == "" && m.RootKey() != arch.IdentityV1(m.Digest, stored, "") {
			t.Error("the first release's pages would be lost")
		}
	}
}
