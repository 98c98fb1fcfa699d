package hub_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/lockstep/lockstep/internal/files/hub"
)

func TestK9LlamaCacheIsUsedUnlessOnlyTheUsualCacheHasTheModel(t *testing.T) {
	f, llama := newFakeHub(t, small), t.TempDir()
	t.Setenv("LLAMA_CACHE", llama)
	if dir, _ := f.resolve(hub.Options{}); !strings.HasPrefix(dir, llama) {
		t.Errorf("a new model went to %s", dir)
	}
	t.Setenv("LLAMA_CACHE", "")
	usual, _ := f.resolve(hub.Options{})
	t.Setenv("LLAMA_CACHE", t.TempDir())
	if dir, _ := f.resolve(hub.Options{Offline: true}); dir != usual {
		t.Errorf("got %s, want %s", dir, usual)
	}
}

func TestK9VariablesChooseTheHubAndTheToken(t *testing.T) {
	for name, c := range map[string]struct {
		variables map[string]string
		want      string
	}{
		"the older name of the token":      {map[string]string{"HUGGING_FACE_HUB_TOKEN": "old"}, "Bearer old"},
		"no implicit token":                {map[string]string{"HF_TOKEN": "a", "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1"}, ""},
		"llama-server's hub and no file":   {map[string]string{"MODEL_ENDPOINT": "HUB/", "HF_ENDPOINT": "unusable"}, ""},
		"llama-server's hub with HF_TOKEN": {map[string]string{"MODEL_ENDPOINT": "HUB", "HF_TOKEN": "a"}, "Bearer a"},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFakeHub(t, small)
			write(filepath.Join(os.Getenv("HF_HOME"), "token"), []byte("file"))
			for variable, value := range c.variables {
				t.Setenv(variable, strings.Replace(value, "HUB", f.hub.URL, 1))
			}
			f.resolve(hub.Options{SkipWeights: true})
			if got := f.seen()[0].authorization; got != c.want {
				t.Errorf("the hub got %q, want %q", got, c.want)
			}
		})
	}
}
