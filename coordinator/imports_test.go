package coordinator

import (
	"os/exec"
	"strings"
	"testing"
)

// The coordinator sizes and names models through package arch. If it linked the engine, it would need a GPU's
// libraries on a host that computes nothing.
func TestNothingUnderTheCoordinatorImportsTheEngine(t *testing.T) {
	const module = "github.com/lockstep/lockstep/"
	list := exec.CommandContext(t.Context(), "go", "list", "-deps", "-f", `{{.ImportPath}} {{join .Imports " "}}`, "./...")
	list.Stderr = t.Output()
	packages, err := list.Output()
	if err != nil {
		t.Fatalf("listing the coordinator's dependencies: %v", err)
	}
	if !strings.Contains(string(packages), module+"internal/arch") {
		t.Fatalf("the list of dependencies lacks internal/arch, so it is not the coordinator's:\n%s", packages)
	}
	for line := range strings.Lines(string(packages)) {
		paths := strings.Fields(line)
		for _, imported := range paths[1:] {
			if strings.HasPrefix(imported, module+"internal/engine/") {
				t.Errorf("%s imports %s", paths[0], imported)
			}
		}
	}
}
