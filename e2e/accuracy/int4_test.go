package accuracy

import (
	"os"
	"path/filepath"
	"testing"
)

// tools/int4_reference.py writes the small models, and names real ones in the variable.
func TestFourBitSafetensorsLoadToTheirLibrariesValues(t *testing.T) {
	dirs := filepath.SplitList(os.Getenv("LOCKSTEP_TEST_INT4"))
	if len(dirs) == 0 {
		for _, name := range []string{"compressed", "compressed-zeros", "awq", "gptq"} {
			dirs = append(dirs, filepath.Join("testdata", "int4", name))
		}
	}
	for _, dir := range dirs {
		t.Run(filepath.Base(dir), func(t *testing.T) {
			var sums map[string]string
			readJSON(t, filepath.Join(dir, "sums.json"), &sums)
			weights := open(t, dir)
			config := weights.Config()
			if !config.DType.IsInt4() || len(sums) != 7*config.Layers {
				t.Fatalf("the model is mostly %s, and has hashes of %d matrices", config.DType, len(sums))
			}
			compareTensors(t, weights, sums)
			t.Logf("%d matrices in %s were compared", len(sums), config.DType)
		})
	}
}
