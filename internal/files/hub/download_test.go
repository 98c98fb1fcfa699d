package hub_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/gofrs/flock"

	"github.com/lockstep/lockstep/internal/files/hub"
	"github.com/lockstep/lockstep/internal/modeltest"
)

// sendPart starts the answer to a download of the weights, and stops after n bytes.
func (f *fakeHub) sendPart(w http.ResponseWriter, r *http.Request, n int) {
	content := f.files[weights]
	from, _ := strconv.Atoi(strings.Trim(r.Header.Get("Range"), "bytes=-"))
	w.Header().Set("Content-Length", strconv.Itoa(len(content)-from))
	w.Header().Set("Content-Range", fmt.Sprintf("bytes %d-%d/%d", from, len(content)-1, len(content)))
	w.WriteHeader(http.StatusPartialContent)
	must(w.Write(content[from:min(from+n, len(content))]))
	must(0, http.NewResponseController(w).Flush())
}

func TestADownloadResumesForAsLongAsItAdvances(t *testing.T) {
	f := newFakeHub(t, small)
	f.intercept(func(w http.ResponseWriter, r *http.Request, inStore bool) bool {
		if inStore {
			f.sendPart(w, r, 100000)
		}
		return inStore
	})
	f.resolve(hub.Options{})
	if got := fmt.Sprint(f.storeRanges()); got != "[ bytes=100000- bytes=200000- bytes=300000- bytes=400000- bytes=500000-]" {
		t.Errorf("asked for %s", got)
	}
}

func TestAStalledDownloadIsResumed(t *testing.T) {
	f := newFakeHub(t, small)
	t.Setenv("HF_HUB_DOWNLOAD_TIMEOUT", "0.5")
	f.intercept(func(w http.ResponseWriter, r *http.Request, inStore bool) bool {
		if !inStore || r.Header.Get("Range") != "" {
			return false
		}
		f.sendPart(w, r, 1000)
		<-r.Context().Done()
		return true
	})
	if f.resolve(hub.Options{}); !slices.Contains(f.storeRanges(), "bytes=1000-") {
		t.Errorf("asked for %q", f.storeRanges())
	}
}

func TestWhatAnEarlierRunLeft(t *testing.T) {
	for name, c := range map[string]struct {
		left         func(content []byte) []byte
		ignoreRanges bool
		want         []string
	}{
		"a start is continued":              {func(c []byte) []byte { return c[:999] }, false, []string{"bytes=999-"}},
		"a whole file is only verified":     {func(c []byte) []byte { return c }, false, nil},
		"a wrong start is fetched again":    {func(c []byte) []byte { return c[1:1000] }, false, []string{"bytes=999-", ""}},
		"too much is fetched again":         {func(c []byte) []byte { return slices.Concat(c, c) }, false, []string{""}},
		"a server may decline to resume it": {func(c []byte) []byte { return c[:999] }, true, []string{"bytes=999-"}},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFakeHub(t, small)
			write(f.blob(weights)+".incomplete", c.left(f.files[weights]))
			f.intercept(func(_ http.ResponseWriter, r *http.Request, _ bool) bool {
				if c.ignoreRanges {
					r.Header.Del("Range")
				}
				return false
			})
			if f.resolve(hub.Options{}); !slices.Equal(f.storeRanges(), c.want) {
				t.Errorf("asked for %q, want %q", f.storeRanges(), c.want)
			}
		})
	}
}

func TestATruncatedBlobIsFetchedAgain(t *testing.T) {
	f := newFakeHub(t, small)
	f.resolve(hub.Options{})
	must(0, os.Truncate(f.blob(weights), 5000))
	f.resolve(hub.Options{})
}

func TestWrongContentNeverEntersTheCache(t *testing.T) {
	for _, name := range []string{weights, "tokenizer.json"} {
		f := newFakeHub(t, small)
		f.intercept(func(w http.ResponseWriter, r *http.Request, _ bool) bool {
			wrong := r.Method == http.MethodGet && filepath.Base(r.URL.Path) == name
			if wrong {
				must(w.Write(make([]byte, len(f.files[name]))))
			}
			return wrong
		})
		wantError(t, model, hub.Options{}, "wrong checksum")
		if left := must(filepath.Glob(f.blob(name) + "*")); left != nil {
			t.Errorf("left %v", left)
		}
	}
}

func TestAFileTooLargeForTheDiskIsRefusedAtOnce(t *testing.T) {
	f := newFakeHub(t, small)
	f.intercept(func(w http.ResponseWriter, r *http.Request, _ bool) bool {
		if filepath.Base(r.URL.Path) != weights {
			return false
		}
		w.Header().Set("X-Repo-Commit", f.commit)
		w.Header().Set("X-Linked-Etag", strings.Repeat("0", 64))
		w.Header().Set("X-Linked-Size", strconv.FormatInt(1<<62, 10))
		return true
	})
	wantError(t, model, hub.Options{}, "free some space, or set HF_HUB_CACHE")
}

func TestABusyHubIsAskedAgain(t *testing.T) {
	f := newFakeHub(t, small)
	var requests atomic.Int32
	f.intercept(func(w http.ResponseWriter, _ *http.Request, _ bool) bool {
		n := requests.Add(1)
		if n <= 2 {
			refuse(w, []int{http.StatusTooManyRequests, http.StatusBadGateway}[n-1], "")
		}
		return n <= 2
	})
	f.resolve(hub.Options{})
}

func TestConcurrentCallsDownloadOnce(t *testing.T) {
	f := newFakeHub(t, small)
	var calls sync.WaitGroup
	for range 4 {
		calls.Go(func() {
			if _, err := hub.Resolve(t.Context(), model, hub.Options{}); err != nil {
				t.Error(err)
			}
		})
	}
	calls.Wait()
	if f.resolve(hub.Options{}); len(f.storeRanges()) != 1 {
		t.Errorf("the weights were fetched %d times", len(f.storeRanges()))
	}
}

type writerFunc func(text string)

func (w writerFunc) Write(text []byte) (int, error) {
	w(string(text))
	return len(text), nil
}

func TestTheWaitForAnotherClientsLockCanBeCancelled(t *testing.T) {
	f := newFakeHub(t, small)
	path := filepath.Join(f.cache, "../.locks/models--owner--tiny", etag(weights, f.files[weights])+".lock")
	write(path, nil)
	lock := flock.New(path)
	must(0, lock.Lock())
	defer lock.Close()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	_, err := hub.Resolve(ctx, model, hub.Options{Progress: writerFunc(func(text string) {
		if text == "waiting for another process to download model.safetensors\n" {
			cancel()
		}
	})})
	if !errors.Is(err, context.Canceled) || f.storeRanges() != nil {
		t.Errorf("got %v after %q", err, f.storeRanges())
	}
}

func TestProgressIsPlainLinesWithoutATerminal(t *testing.T) {
	f := newFakeHub(t, modeltest.Shape{})
	var lines strings.Builder
	f.resolve(hub.Options{Progress: &lines})
	const prefix = "downloading model.safetensors: "
	if got := lines.String(); !strings.HasPrefix(got, prefix+"0.0 MB of 1.9 MB\n") || !strings.HasSuffix(got, prefix+"1.9 MB of 1.9 MB\n") {
		t.Errorf("got %q", got)
	}
}
