package hub_test

import (
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/lockstep/lockstep/internal/files/checkpoint"
	"github.com/lockstep/lockstep/internal/files/hub"
	"github.com/lockstep/lockstep/internal/modeltest"
)

var small = modeltest.Shape{Layers: 1}

func TestTheCacheHasTheStandardLayout(t *testing.T) {
	f := newFakeHub(t, small)
	dir, names := f.resolve(hub.Options{})
	if dir != filepath.Join(f.cache, "snapshots", f.commit) {
		t.Errorf("got the folder %s", dir)
	}
	spellings := []string{f.commit, "COMMIT"}
	for _, name := range names {
		spellings = append(spellings, etag(name, f.files[name]), "ETAG("+name+")")
	}
	var lines []string
	root := filepath.Dir(f.cache)
	must(0, fs.WalkDir(os.DirFS(root), ".", func(path string, entry fs.DirEntry, err error) error {
		if target, err := os.Readlink(filepath.Join(root, path)); err == nil {
			path += " -> " + target
		} else if filepath.Base(filepath.Dir(path)) == "refs" {
			path += fmt.Sprintf(" = %q", must(os.ReadFile(filepath.Join(root, path))))
		}
		if !entry.IsDir() {
			lines = append(lines, strings.NewReplacer(spellings...).Replace(path)+"\n")
		}
		return err
	}))
	slices.Sort(lines)
	if got, want := strings.Join(lines, ""), string(must(os.ReadFile("testdata/cache.golden"))); got != want {
		t.Errorf("the cache holds\n%swant\n%s", got, want)
	}
}

func TestShardsAreFetchedAndWeightsCanBeSkipped(t *testing.T) {
	f := newFakeHub(t, modeltest.Shape{Layers: 1, Shards: 6})
	if _, names := f.resolve(hub.Options{SkipWeights: true}); len(names) != 4 || f.storeRanges() != nil {
		t.Errorf("without weights, fetched %v", names)
	}
	dir, names := f.resolve(hub.Options{})
	if must(checkpoint.Open(dir)).Close(); len(names) != 4+1+6 {
		t.Errorf("with weights, fetched %v", names)
	}
}

func TestACachedModelTakesOneRequestOrNone(t *testing.T) {
	f := newFakeHub(t, small)
	f.resolve(hub.Options{})
	f.intercept(nil)
	if f.resolve(hub.Options{}); len(f.seen()) != 2 {
		t.Errorf("a branch took %v, want one request and its redirect", f.seen())
	}
	f.intercept(nil)
	f.resolve(hub.Options{Revision: f.commit})
	t.Setenv("HF_HUB_OFFLINE", "true")
	if f.resolve(hub.Options{}); len(f.seen()) != 0 {
		t.Errorf("a commit id and offline mode took %v", f.seen())
	}
	wantError(t, "owner/other", hub.Options{}, "HF_HUB_OFFLINE is set")
}

func TestANewCommitReusesUnchangedBlobs(t *testing.T) {
	f := newFakeHub(t, small)
	f.resolve(hub.Options{Revision: "refs/pr/1"})
	f.change(func() { f.commit, f.files["chat_template.jinja"] = strings.Repeat("b", 40), []byte("{{ messages }}") })
	dir, names := f.resolve(hub.Options{Revision: "refs/pr/1"})
	if filepath.Base(dir) != f.commit || !slices.Contains(names, "chat_template.jinja") || f.storeRanges() != nil {
		t.Errorf("got %s with %v, after %v", dir, names, f.seen())
	}
	if path := f.seen()[0].path; path != "/owner/tiny/resolve/refs%2Fpr%2F1/config.json" {
		t.Errorf("asked for %s", path)
	}
	if ref := string(must(os.ReadFile(filepath.Join(f.cache, "refs/refs/pr/1")))); ref != f.commit {
		t.Errorf("the ref is %s", ref)
	}
}

func TestTheCacheServesWhenTheHubCannot(t *testing.T) {
	for name, fail := range map[string]func(f *fakeHub){
		"it is down": func(f *fakeHub) {
			f.intercept(func(http.ResponseWriter, *http.Request, bool) bool { panic(http.ErrAbortHandler) })
		},
		"it is silent": func(f *fakeHub) {
			f.t.Setenv("HF_HUB_ETAG_TIMEOUT", "0.1")
			f.intercept(func(_ http.ResponseWriter, r *http.Request, _ bool) bool { <-r.Context().Done(); return true })
		},
		"its new commit is broken": func(f *fakeHub) {
			f.change(func() { f.commit, f.files[weights] = strings.Repeat("b", 40), nil })
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFakeHub(t, small)
			want, _ := f.resolve(hub.Options{})
			fail(f)
			for range 2 {
				var notes strings.Builder
				if got, err := hub.Resolve(t.Context(), model, hub.Options{Progress: &notes}); got != want || !strings.Contains(notes.String(), "using the cached") {
					t.Errorf("got %s, %v and the notes %q", got, err, notes.String())
				}
			}
		})
	}
}

func TestAModelThatCannotBeServedMovesNoWeights(t *testing.T) {
	for want, edit := range map[string]func(files map[string][]byte){
		"is not supported":       func(files map[string][]byte) { files["config.json"] = []byte(`{"model_type": "t5"}`) },
		"with a config.json":     func(files map[string][]byte) { delete(files, "config.json") },
		"has no tokenizer.json":  func(files map[string][]byte) { delete(files, "tokenizer.json") },
		"no safetensors weights": func(files map[string][]byte) { delete(files, weights) },
		"lacks the shard": func(files map[string][]byte) {
			files[weights], files[checkpoint.IndexFile] = nil, []byte(`{"weight_map": {"a": "gone.safetensors"}}`)
		},
		"not a .safetensors file beside it": func(files map[string][]byte) {
			files[weights], files[checkpoint.IndexFile] = nil, []byte(`{"weight_map": {"a": "../a.safetensors"}}`)
		},
	} {
		f := newFakeHub(t, small)
		f.change(func() { edit(f.files) })
		if wantError(t, model, hub.Options{}, want); f.storeRanges() != nil {
			t.Errorf("%s: weights were fetched", want)
		}
	}
}

func TestRefusalsNameTheirFix(t *testing.T) {
	f := newFakeHub(t, small)
	wantError(t, "models/mistyped", hub.Options{}, "is not a folder, and the hub has no such model")
	for want, c := range map[string]struct {
		status int
		code   string
	}{
		"is gated: accept its terms at " + f.hub.URL + "/owner/tiny, and set HF_TOKEN": {401, "GatedRepo"},
		`has no revision "main"`:           {404, "RevisionNotFound"},
		"does not answer like a model hub": {200, ""},
	} {
		f.intercept(func(w http.ResponseWriter, _ *http.Request, _ bool) bool { refuse(w, c.status, c.code); return true })
		if wantError(t, model, hub.Options{}, want); len(f.seen()) != 1 {
			t.Errorf("%s: asked %d times", want, len(f.seen()))
		}
	}
	f.intercept(func(w http.ResponseWriter, _ *http.Request, _ bool) bool { refuse(w, 503, ""); return true })
	wantError(t, model, hub.Options{}, "(HTTP 503 Service Unavailable): check the network")
	f.intercept(nil)
	f.change(func() { f.commit = "../elsewhere" })
	wantError(t, model, hub.Options{}, "does not answer like a model hub")
}

func TestFoldersAndBadNamesNeverReachTheHub(t *testing.T) {
	f, dir := newFakeHub(t, small), modeltest.Tiny(t, small)
	if got, err := hub.Resolve(t.Context(), dir, hub.Options{}); got != dir {
		t.Errorf("got %s and %v", got, err)
	}
	for _, name := range []string{dir + "x", "./mistyped", "~/model", "a/b/c", "a/..", "a--b", "two\nlines", "owner/model?x"} {
		wantError(t, name, hub.Options{}, "there is no folder")
	}
	wantError(t, "", hub.Options{}, "no model given")
	wantError(t, filepath.Join(dir, weights), hub.Options{}, "is a file: give the folder")
	wantError(t, dir, hub.Options{Revision: "v1"}, "leave out --revision")
	wantError(t, model, hub.Options{Revision: "../x"}, "is not a revision")
	wantError(t, model, hub.Options{Token: "two words"}, "the hub token has a space")
	t.Setenv("HF_HUB_ETAG_TIMEOUT", "soon")
	wantError(t, model, hub.Options{}, "HF_HUB_ETAG_TIMEOUT")
	t.Setenv("HF_ENDPOINT", strings.TrimPrefix(f.hub.URL, "http://"))
	wantError(t, model, hub.Options{}, "HF_ENDPOINT is not a web address")
	if len(f.seen()) != 0 {
		t.Errorf("the hub saw %v", f.seen())
	}
}

func TestTheTokenGoesToTheHubAndNotToTheStore(t *testing.T) {
	for want, c := range map[string]struct{ option, variable string }{"option": {"option", "variable"}, "variable": {"", "variable"}, "file": {}} {
		f := newFakeHub(t, small)
		write(filepath.Join(os.Getenv("HF_HOME"), "token"), []byte("\ufefffile\r\n"))
		t.Setenv("HF_TOKEN", c.variable)
		if f.resolve(hub.Options{Token: c.option}); len(f.storeRanges()) != 1 {
			t.Fatalf("the store saw %d requests", len(f.storeRanges()))
		}
		for _, r := range f.seen() {
			if r.inStore && r.authorization != "" || !r.inStore && r.authorization != "Bearer "+want {
				t.Errorf("with the token from the %s: %+v", want, r)
			}
		}
	}
}

func TestVariablesPlaceTheCache(t *testing.T) {
	f, home := newFakeHub(t, small), t.TempDir()
	t.Setenv("HOME", home)
	for _, c := range []struct{ variable, value, want string }{ // each overrides those before it
		{"HF_HOME", "", ".cache/huggingface/hub"},
		{"XDG_CACHE_HOME", home + "/xdg", "xdg/huggingface/hub"},
		{"HF_HOME", "~/hf", "hf/hub"},
		{"HF_HUB_CACHE", "$HOME/models", "models"},
	} {
		t.Setenv(c.variable, c.value)
		if dir, _ := f.resolve(hub.Options{SkipWeights: true}); !strings.HasPrefix(dir, filepath.Join(home, c.want, "models--owner--tiny")) {
			t.Errorf("%s=%s: got %s", c.variable, c.value, dir)
		}
	}
	write(filepath.Join(home, "file"), nil)
	t.Setenv("HF_HUB_CACHE", filepath.Join(home, "file"))
	wantError(t, model, hub.Options{}, "cannot write to the cache")
}

func TestTheRealHub(t *testing.T) {
	if os.Getenv("HF_HUB_OFFLINE") != "" {
		t.Skip("HF_HUB_OFFLINE is set")
	}
	t.Setenv("HF_HUB_CACHE", t.TempDir())
	dir, err := hub.Resolve(t.Context(), modeltest.SmolLMName, hub.Options{SkipWeights: true})
	if err != nil {
		t.Fatal(err)
	}
	if config := must(checkpoint.ReadConfig(dir)); config.Layers != 30 || must(os.Stat(filepath.Join(dir, "tokenizer.json"))).Size() < 1<<20 {
		t.Errorf("got %+v", config)
	}
}
