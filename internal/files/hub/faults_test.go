package hub_test

import (
	"crypto/md5"
	"fmt"
	"net/http"
	"os"
	"path"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/lockstep/lockstep/internal/files/hub"
	"github.com/lockstep/lockstep/internal/text/tokenizer"
)

func TestF3EveryFileOfTheTextIsFetched(t *testing.T) {
	f := newFakeHub(t, small)
	names := []string{"additional_chat_templates/tool_use.jinja", "added_tokens.json", "chat_template.jinja", "special_tokens_map.json"}
	for _, name := range names {
		f.files[name] = []byte(name)
	}
	dir := must(hub.Resolve(t.Context(), model, hub.Options{}))
	for _, name := range names {
		if got, err := os.ReadFile(filepath.Join(dir, name)); string(got) != name {
			t.Errorf("%s holds %q: %v", name, got, err)
		}
	}
}

func TestF8ATokenizerNeedsNoModelThatWeServe(t *testing.T) {
	for _, config := range [][]byte{nil, []byte(`{"model_type": "unheard-of"}`)} {
		f, options := newFakeHub(t, small), hub.Options{SkipWeights: true, TextOnly: true}
		f.files["config.json"] = config
		dir, _ := f.resolve(options)
		if must(tokenizer.Load(dir)); len(f.storeRanges()) > 0 {
			t.Error("the weights were fetched")
		}
		f.intercept(nil)
		if f.resolve(options); len(f.seen()) > 2 { // one, and its redirect
			t.Errorf("a cached tokenizer took %v", f.seen())
		}
		options.Offline = true
		f.resolve(options)
	}
}

func TestF9TheHubsRateLimitIsWaitedOut(t *testing.T) {
	f, renewed := newFakeHub(t, small), time.Now().Add(time.Hour)
	f.intercept(func(w http.ResponseWriter, _ *http.Request, _ bool) bool {
		f.mu.Lock()
		defer f.mu.Unlock()
		if len(f.requests) == 1 {
			renewed = time.Now().Add(1900 * time.Millisecond)
		}
		if time.Now().After(renewed) {
			return false
		}
		w.Header().Set("RateLimit", `"resolvers";r=0;t=1`)
		refuse(w, http.StatusTooManyRequests, "")
		return true
	})
	var said strings.Builder
	if f.resolve(hub.Options{Progress: &said}); !strings.Contains(said.String(), "waiting 2s") {
		t.Errorf("it said %q", said.String())
	}
}

func TestF9AMirrorMayHaveOtherEtags(t *testing.T) {
	for _, form := range []string{"%x", "%x-12", "../%x"} {
		f := newFakeHub(t, small)
		f.intercept(func(w http.ResponseWriter, r *http.Request, _ bool) bool {
			content := f.files[path.Base(r.URL.Path)]
			if r.Method != http.MethodHead || content == nil {
				return false
			}
			w.Header().Set("X-Repo-Commit", f.commit)
			w.Header().Set("ETag", fmt.Sprintf(`"`+form+`"`, md5.Sum(content)))
			w.Header().Set("Content-Length", strconv.Itoa(len(content)))
			return true
		})
		if strings.HasPrefix(form, "..") {
			wantError(t, model, hub.Options{}, "does not answer like a model hub")
		} else {
			f.resolve(hub.Options{})
		}
	}
}
