package hub_test

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/lockstep/lockstep/internal/files/checkpoint"
	"github.com/lockstep/lockstep/internal/files/gguf"
	"github.com/lockstep/lockstep/internal/files/hub"
	"github.com/lockstep/lockstep/internal/modeltest"
	"github.com/lockstep/lockstep/internal/text/tokenizer"
)

// addGGUF puts a model among files, under the names of all its parts.
func addGGUF(t *testing.T, files map[string][]byte, name string, edit func(*modeltest.GGUFFile)) {
	names := gguf.Parts(name)
	for i, path := range gguf.Parts(modeltest.TinyGGUF(t, small, modeltest.GGUF{Parts: len(names), Edit: edit})) {
		files[names[i]] = must(os.ReadFile(path))
	}
}

const splitModel = "Q6_K/tiny-Q6_K-00001-of-00002.gguf"

// newGGUFHub has what such repositories have: several quantizations, a projector, and a config.json of no use.
func newGGUFHub(t *testing.T) *fakeHub {
	f := newFakeHub(t, small)
	f.files = map[string][]byte{"config.json": []byte(`{"model_type": "llama"}`), "mmproj-Q4_K_M.gguf": {1}}
	for _, name := range []string{"tiny-Q4_K_M.gguf", "tiny-Q8_0.gguf", splitModel} {
		addGGUF(t, f.files, name, func(file *modeltest.GGUFFile) { file.Keys["general.name"] = name })
	}
	return f
}

func (f *fakeHub) wantGGUF(name string, options hub.Options, folder, want string) (path string) {
	f.t.Helper()
	path, err := hub.Resolve(f.t.Context(), name, options)
	if path != filepath.Join(f.cache, folder, f.commit, want) || err != nil {
		f.t.Fatalf("%s: got %s and %v, want %s", name, path, err, want)
	}
	return path
}

func TestATagPicksAGGUFModel(t *testing.T) {
	f := newGGUFHub(t)
	for _, c := range []struct{ tag, want string }{
		{":q8_0", "tiny-Q8_0.gguf"}, {"", "tiny-Q4_K_M.gguf"}, {":latest", "tiny-Q4_K_M.gguf"},
		{":Q6_K", splitModel}, {":Q6_K/tiny-Q6_K-00002-of-00002.gguf", splitModel},
	} {
		path := f.wantGGUF(model+c.tag, hub.Options{}, "snapshots", c.want)
		must(checkpoint.Open(path)).Close()
		if must(filepath.EvalSymlinks(path)) != must(filepath.EvalSymlinks(f.blob(c.want))) {
			t.Errorf("%s is no link to its blob", path)
		}
	}
	wantError(t, model+":IQ4_NL", hub.Options{}, `no GGUF model for :IQ4_NL: choose the quantization or the name of one of ["`+splitModel)
	wantError(t, "owner/other:Q8_0", hub.Options{}, "the hub has no such model")
}

func TestWithoutATagSafetensorsComeFirst(t *testing.T) {
	f := newFakeHub(t, small)
	wantError(t, model+":Q8_0", hub.Options{}, "has no GGUF model: leave out :Q8_0")
	f.change(func() { addGGUF(t, f.files, "tiny.Q8_0.gguf", nil) })
	f.wantGGUF(model+":Q8_0", hub.Options{}, "snapshots", "tiny.Q8_0.gguf")
	f.wantGGUF(model, hub.Options{}, "snapshots", "")
}

func TestWithoutATagOrAConfigTheGGUFIsFound(t *testing.T) {
	f := newGGUFHub(t)
	delete(f.files, "config.json")
	f.wantGGUF(model, hub.Options{}, "snapshots", "tiny-Q4_K_M.gguf")
}

func TestACachedGGUFTakesOneRequestOrNone(t *testing.T) {
	f := newGGUFHub(t)
	f.wantGGUF(model, hub.Options{}, "snapshots", "tiny-Q4_K_M.gguf")
	for _, name := range []string{model, model + ":Q4_K_M"} {
		for _, hook := range []hook{nil, func(w http.ResponseWriter, _ *http.Request, _ bool) bool { refuse(w, 503, ""); return true }} {
			f.intercept(hook)
			if f.wantGGUF(name, hub.Options{}, "snapshots", "tiny-Q4_K_M.gguf"); len(f.seen()) != 1 {
				t.Errorf("%s took %v", name, f.seen())
			}
		}
	}
	f.intercept(nil)
	t.Setenv("HF_HUB_OFFLINE", "1")
	f.wantGGUF(model, hub.Options{}, "snapshots", "tiny-Q4_K_M.gguf")
	if wantError(t, model+":Q8_0", hub.Options{}, "HF_HUB_OFFLINE is set"); len(f.seen()) != 0 {
		t.Errorf("offline mode took %v", f.seen())
	}
}

func (f *fakeHub) wantNoBlob() {
	f.t.Helper()
	if blobs, _ := os.ReadDir(filepath.Join(f.cache, "blobs")); len(blobs) > 0 {
		f.t.Errorf("%v were fetched", blobs)
	}
}

func TestWithoutWeightsOnlyHeadersAreFetched(t *testing.T) {
	f := newGGUFHub(t)
	path := f.wantGGUF(model+":Q6_K", hub.Options{SkipWeights: true}, ".headers", splitModel)
	if f.wantNoBlob(); must(os.Stat(path)).Size() >= int64(len(f.files[splitModel])) {
		t.Error("the whole file was fetched")
	}
	if must(checkpoint.ReadConfig(path)).Vocab != must(tokenizer.Load(path)).Size() {
		t.Error("the model and its tokenizer differ in size")
	}
	f.wantGGUF(model+":Q6_K", hub.Options{}, "snapshots", splitModel)
}

func TestAGGUFThatCannotBeServedIsNotFetched(t *testing.T) {
	f := newGGUFHub(t)
	addGGUF(t, f.files, "hybrid.gguf", func(file *modeltest.GGUFFile) { file.Keys["general.architecture"] = "rwkv7" })
	addGGUF(t, f.files, "tiny-TQ1_0-00001-of-00002.gguf", func(file *modeltest.GGUFFile) { file.Tensor("blk.0.ffn_down.weight").Type = "TQ1_0" })
	f.files["page.gguf"], f.files[gguf.Parts(splitModel)[1]] = []byte("<html>"), nil
	for tag, want := range map[string]string{
		"hybrid": `"rwkv7" is not supported`, "TQ1_0": "the type TQ1_0", "page": "is a web page", "Q6_K": "one of the model's 2 parts",
	} {
		wantError(t, model+":"+tag, hub.Options{}, want)
	}
	f.wantNoBlob()
}

func TestAGGUFModelIsFoundOnDisk(t *testing.T) {
	f, dir := newGGUFHub(t), t.TempDir()
	for name, content := range f.files {
		write(filepath.Join(dir, name), content)
	}
	write(filepath.Join(dir, "Q6_K", "._other.gguf"), nil)
	write(filepath.Join(dir, "sha256-0123"), f.files["tiny-Q8_0.gguf"])
	parts := gguf.Parts(splitModel)
	for name, want := range map[string]string{
		"/tiny-Q8_0.gguf": "tiny-Q8_0.gguf", "/sha256-0123": "sha256-0123", ":Q8_0": "tiny-Q8_0.gguf",
		"/" + parts[1]: splitModel, "/Q6_K": splitModel, "/Q6_K/": splitModel,
	} {
		if got, err := hub.Resolve(t.Context(), dir+name, hub.Options{}); got != filepath.Join(dir, want) {
			t.Errorf("%s: got %s and %v", name, got, err)
		}
	}
	must(0, os.Remove(filepath.Join(dir, splitModel)))
	must(0, os.Symlink("nowhere", filepath.Join(dir, "link")))
	for name, want := range map[string]string{
		"": "holds 3 GGUF models", ":Q5_0": "no GGUF model for :Q5_0", "/tiny-Q8_0.gguf:Q8_0": "leave out :Q8_0", "/link": "a file that is gone",
		"/" + parts[1]: "part 1 of the model's 2, is missing", "/Q6_K": "part 1 of the model's 2, is missing", "/x.gguf": "there is no file",
	} {
		wantError(t, dir+name, hub.Options{}, want)
	}
	if wantError(t, strings.Replace(model, "tiny", "tiny.gguf", 1), hub.Options{}, "there is no file"); len(f.seen()) != 0 {
		t.Errorf("the hub saw %v", f.seen())
	}
}
