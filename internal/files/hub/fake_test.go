package hub_test

import (
	"bytes"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/lockstep/lockstep/internal/files/hub"
	"github.com/lockstep/lockstep/internal/modeltest"
)

const (
	model   = "owner/tiny"
	weights = "model.safetensors"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// fakeHub serves one model as the real hub does: a small file through a redirect on the same
// host, and a large one through a redirect to a store that knows nothing of commits.
type fakeHub struct {
	t          *testing.T
	hub, store *httptest.Server
	cache      string

	mu       sync.Mutex
	commit   string
	files    map[string][]byte
	requests []request
	hook     hook
}

// hook sees each request first, and reports whether it has answered it.
type hook func(w http.ResponseWriter, r *http.Request, inStore bool) bool

type request struct {
	method, path, byteRange, authorization string
	inStore                                bool
}

func newFakeHub(t *testing.T, shape modeltest.Shape) *fakeHub {
	f := &fakeHub{t: t, commit: strings.Repeat("a", 40), files: map[string][]byte{"README.md": []byte("#"), "onnx.bin": {1}}}
	dir := modeltest.Tiny(t, shape)
	for _, file := range must(os.ReadDir(dir)) {
		f.files[file.Name()] = must(os.ReadFile(filepath.Join(dir, file.Name())))
	}
	f.hub = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { f.serve(w, r, false) }))
	f.store = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { f.serve(w, r, true) }))
	t.Cleanup(f.hub.Close)
	t.Cleanup(f.store.Close)
	isolate(t)
	t.Setenv("HF_ENDPOINT", f.hub.URL)
	f.cache = filepath.Join(os.Getenv("HF_HOME"), "hub", "models--owner--tiny")
	return f
}

// isolate hides the user's cache, token and settings.
func isolate(t *testing.T) {
	for _, name := range []string{
		"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_TOKEN", "HF_TOKEN_PATH", "HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE",
		"HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT", "XDG_CACHE_HOME",
		"MODEL_ENDPOINT", "LLAMA_CACHE", "HUGGING_FACE_HUB_TOKEN", "HF_HUB_DISABLE_IMPLICIT_TOKEN",
	} {
		t.Setenv(name, "")
	}
	t.Setenv("HF_HOME", t.TempDir())
}

func isLarge(name string) bool {
	return strings.HasSuffix(name, ".safetensors") || strings.HasSuffix(name, ".gguf")
}

func etag(name string, content []byte) string {
	if isLarge(name) {
		return fmt.Sprintf("%x", sha256.Sum256(content))
	}
	return fmt.Sprintf("%x", sha1.Sum(fmt.Appendf(nil, "blob %d\x00%s", len(content), content)))
}

func (f *fakeHub) serve(w http.ResponseWriter, r *http.Request, inStore bool) {
	name := strings.TrimPrefix(strings.TrimPrefix(r.URL.Path, "/api"), "/")
	if parts := strings.SplitN(r.URL.EscapedPath(), "/", 6); len(parts) == 6 && parts[3] == "resolve" {
		name = must(url.PathUnescape(parts[5]))
	}
	f.mu.Lock()
	f.requests = append(f.requests, request{r.Method, r.URL.EscapedPath(), r.Header.Get("Range"), r.Header.Get("Authorization"), inStore})
	content, commit, hook := f.files[name], f.commit, f.hook
	f.mu.Unlock()
	if hook != nil && hook(w, r, inStore) {
		return
	}
	if !inStore {
		w.Header().Set("X-Repo-Commit", commit)
	}
	switch {
	case inStore:
		http.ServeContent(w, r, name, time.Time{}, bytes.NewReader(content))
	case strings.HasPrefix(r.URL.Path, "/api/models/"+model+"/revision/"):
		f.list(w)
	case strings.HasPrefix(r.URL.Path, "/api/") && content != nil:
		w.Header().Set("ETag", `W/"`+etag(name, content)+`"`)
		http.ServeContent(w, r, name, time.Time{}, bytes.NewReader(content))
	case !strings.HasPrefix(r.URL.Path, "/"+model+"/resolve/"):
		refuse(w, http.StatusUnauthorized, "RepoNotFound")
	case content == nil:
		refuse(w, http.StatusNotFound, "EntryNotFound")
	case isLarge(name):
		w.Header().Set("X-Linked-Etag", `"`+etag(name, content)+`"`)
		w.Header().Set("X-Linked-Size", strconv.Itoa(len(content)))
		http.Redirect(w, r, f.store.URL+"/"+name, http.StatusFound)
	default:
		http.Redirect(w, r, "/api/"+name, http.StatusTemporaryRedirect)
	}
}

func (f *fakeHub) list(w http.ResponseWriter) {
	f.mu.Lock()
	defer f.mu.Unlock()
	var files []map[string]string
	for name, content := range f.files {
		if content != nil {
			files = append(files, map[string]string{"rfilename": name})
		}
	}
	_ = json.NewEncoder(w).Encode(map[string]any{"sha": f.commit, "siblings": files}) // the client may have left
}

func refuse(w http.ResponseWriter, status int, code string) {
	w.Header().Set("X-Error-Code", code)
	w.WriteHeader(status)
}

// change edits the hub under its lock, and forgets the requests so far.
func (f *fakeHub) change(edit func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.requests = nil
	edit()
}

func (f *fakeHub) intercept(h hook) { f.change(func() { f.hook = h }) }

func (f *fakeHub) seen() []request {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Clone(f.requests)
}

// storeRanges lists the Range header of each download of a large file.
func (f *fakeHub) storeRanges() (ranges []string) {
	for _, r := range f.seen() {
		if r.inStore {
			ranges = append(ranges, r.byteRange)
		}
	}
	return ranges
}

func (f *fakeHub) blob(name string) string {
	return filepath.Join(f.cache, "blobs", etag(name, f.files[name]))
}

// resolve fetches the model and checks that every file of its snapshot is the hub's.
func (f *fakeHub) resolve(options hub.Options) (dir string, names []string) {
	f.t.Helper()
	dir, err := hub.Resolve(f.t.Context(), model, options)
	if err != nil {
		f.t.Fatal(err)
	}
	for _, file := range must(os.ReadDir(dir)) {
		names = append(names, file.Name())
		if !bytes.Equal(must(os.ReadFile(filepath.Join(dir, file.Name()))), f.files[file.Name()]) {
			f.t.Errorf("%s differs from the hub's", file.Name())
		}
	}
	return dir, names
}

func wantError(t *testing.T, name string, options hub.Options, want string) {
	t.Helper()
	if _, err := hub.Resolve(t.Context(), name, options); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "\n") {
		t.Errorf("%s: got the error %v, want one line with %q", name, err, want)
	}
}

func write(path string, content []byte) {
	must(0, os.MkdirAll(filepath.Dir(path), 0o755))
	must(0, os.WriteFile(path, content, 0o644))
}
