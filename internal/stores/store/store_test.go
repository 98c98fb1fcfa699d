package store_test

import (
	"bytes"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/lockstep/lockstep/internal/natsdial"
	"github.com/lockstep/lockstep/internal/stores/store"
	"github.com/lockstep/lockstep/kvcache"
	"github.com/lockstep/lockstep/kvcache/storetest"
	"github.com/lockstep/lockstep/transport"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, url string, dial func() (natsdial.Config, error)) store.Store {
	t.Helper()
	spec, err := store.Parse(url)
	check(t, err)
	s, err := spec.Open(dial)
	check(t, err)
	t.Cleanup(s.Close)
	return s
}

func ownCacheFolder(t *testing.T) {
	t.Setenv("HOME", t.TempDir())
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
}

func embedded(t *testing.T) (*transport.Server, func() (natsdial.Config, error)) {
	s, err := transport.Serve("127.0.0.1:0", "token")
	check(t, err)
	t.Cleanup(s.Close)
	return s, func() (natsdial.Config, error) {
		return natsdial.Config{URL: "nats://" + s.Addr().String(), Token: "token"}, s.EnableJetStream("")
	}
}

func outside(t *testing.T, options server.Options) func() (natsdial.Config, error) {
	options.Host, options.Port, options.NoSigs, options.StoreDir = "127.0.0.1", server.RANDOM_PORT, true, t.TempDir()
	s, err := server.NewServer(&options)
	check(t, err)
	t.Cleanup(s.Shutdown)
	if s.Start(); !s.ReadyForConnections(time.Minute) {
		t.Fatal("NATS did not start")
	}
	return func() (natsdial.Config, error) { return natsdial.Config{URL: s.ClientURL()}, nil }
}

// The stores that need an outside program are tested in e2e/stores.
func TestConformance(t *testing.T) {
	ownCacheFolder(t)
	_, dial := embedded(t)
	for name, s := range map[string]store.Store{
		"memory":                        open(t, "memory://", nil),
		"file":                          open(t, "file://"+t.TempDir()+"/new", nil),
		"jetstream":                     open(t, "jetstream://test?size=100M", dial),
		"jetstream with small messages": open(t, "jetstream://test?size=100M", outside(t, server.Options{JetStream: true, MaxPayload: 64 << 10})),
	} {
		t.Run(name, func(t *testing.T) { storetest.Run(t, s) })
	}
}

func TestJetStreamEvictsPagesAndSparesJournals(t *testing.T) {
	dial, page := outside(t, server.Options{JetStream: true, MaxPayload: 64 << 10}), make([]byte, 200_000)
	s := open(t, "jetstream://test?size=2M", dial)
	check(t, s.Put(t.Context(), store.JournalPrefix+"0", []byte("kept")))
	for i := range 30 {
		check(t, s.Put(t.Context(), fmt.Sprint("p", i), page))
	}
	// A reader with the default size must not enlarge the streams.
	items, err := open(t, "jetstream://test", dial).(store.Lister).List(t.Context())
	check(t, err)
	var total int64
	for _, item := range items {
		total += item.Bytes
	}
	if _, err := s.Get(t.Context(), store.JournalPrefix+"0"); err != nil || total > 2<<20 || len(items) < 10 {
		t.Errorf("%d entries of %d bytes, and the journal gives %v", len(items), total, err)
	}
	if _, err := s.Get(t.Context(), "p20"); !errors.Is(err, kvcache.ErrMiss) { // it has lost some of its pieces
		t.Errorf("got %v, want a miss", err)
	}
	check(t, s.Put(t.Context(), "p20", page))
	if got, err := s.Get(t.Context(), "p20"); !bytes.Equal(got, page) {
		t.Errorf("%d bytes and %v after a new Put", len(got), err)
	}
}

func TestEmbeddedJetStreamPassesItsFolderOn(t *testing.T) {
	ownCacheFolder(t)
	first, dial := embedded(t)
	check(t, open(t, "jetstream://test?size=1M", dial).Put(t.Context(), "p", []byte("kept")))
	_, dial = embedded(t)
	s := open(t, "jetstream://test?size=1M", dial)
	if _, err := s.Get(t.Context(), "p"); err == nil || !strings.Contains(err.Error(), "another server has JetStream's folder") {
		t.Errorf("while the first server runs: %v", err)
	}
	first.Close()
	if got, err := s.Get(t.Context(), "p"); string(got) != "kept" {
		t.Errorf("got %q and %v", got, err)
	}
}

func TestTheWrongServerIsNamed(t *testing.T) {
	web := httptest.NewServer(http.NotFoundHandler())
	defer web.Close()
	for want, s := range map[string]store.Store{
		"start nats-server with -js":  open(t, "jetstream://test", outside(t, server.Options{})),
		"not from Mooncake's gateway": open(t, "mooncake://"+web.Listener.Addr().String(), nil),
	} {
		if _, err := s.Get(t.Context(), "p"); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestParse(t *testing.T) {
	for url, want := range map[string]string{
		"memory://":                           "memory:// 1073741824 2s",
		"memory://?size=1.5k0":                `size "1.5k0"`,
		"memory://?size=8":                    "from 16K up",
		"memory://?size=-1G":                  "from 16K up",
		"memory://?size=99999999999T":         "from 16K up",
		"memory://?size=1G&size=2G":           "twice",
		"memory://?timeout=0":                 "above zero",
		"memory://?sise=1G":                   `no option "sise"`,
		"memory://1G":                         "memory://?size=2G",
		"memory":                              "not a URL",
		"/var/cache":                          "file:///DIR",
		"file:///a%20b/c/?size=8M":            "file:///a b/c 8388608 2s",
		"file:///a?size=8MB&timeout=0.5":      "file:///a 8000000 500ms",
		"file:///a?size=1.5GiB":               "file:///a 1610612736 2s",
		"file:///a?size=8m":                   "file:///a 8000000 2s",
		"file://cache/dir":                    "three slashes",
		"file://":                             "three slashes",
		"file:///a#b":                         "percent-encoded",
		"jetstream://pages_1":                 "jetstream://pages_1 4294967296 2s",
		"jetstream://a.b":                     "letters, digits",
		"jetstream://host:4222/b":             "that of --nats",
		"redis://localhost":                   "redis://localhost:6379 1073741824 1s",
		"rediss://me:secret@[::1]:7000/3":     "rediss://[::1]:7000/3 1073741824 1s",
		"redis://:secret@localhost/db":        "[/DB]",
		"redis://:secret@localhost:99999":     "HOST[:PORT]",
		"redis://:sec/secret@localhost":       "percent-encoded",
		"redis://localhost?password=secret":   `no option "password"`,
		"redis:/:secret@localhost":            "not a URL",
		"redis://":                            "HOST[:PORT]",
		"rdis://:secret@localhost":            "no rdis store",
		"mooncake://localhost:8080?size=1G":   "mooncake://localhost:8080 1073741824 2s",
		"mooncake://localhost":                "HOST:PORT",
		"mooncake://me:secret@localhost:8080": "no user or password",
	} {
		spec, err := store.Parse(url)
		got := fmt.Sprint(spec.Name, " ", spec.Size, " ", spec.Timeout)
		if err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, want) || strings.Contains(got, "secret") {
			t.Errorf("%s: got %s, want %s", url, got, want)
		}
	}
}
