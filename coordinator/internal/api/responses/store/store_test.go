package store

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/lockstep/lockstep/transport"
)

func key(i int) string { return fmt.Sprintf("%032x", i) }

func admitAll(int64) error { return nil }

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// eachKind gives a test a way to open each kind of store, as often as it likes.
func eachKind(t *testing.T, test func(t *testing.T, open func() *Store)) {
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	server, err := transport.Serve("127.0.0.1:0", "token")
	check(t, err)
	defer server.Close()
	locate := func() (transport.Config, error) {
		return transport.Config{URL: "nats://" + server.Addr().String(), Token: "token"}, server.EnableJetStream("")
	}
	for kind, url := range map[string]string{"memory": "memory://", "file": "file://" + t.TempDir(), "jetstream": "jetstream://test"} {
		t.Run(kind, func(t *testing.T) {
			test(t, func() *Store {
				s, err := Open(t.Context(), Config{URL: url, Bytes: MinBytes}, locate)
				check(t, err)
				t.Cleanup(s.Close)
				return s
			})
		})
	}
}

func TestARecordStaysUntilItIsDeletedOrIsTheOldestOfAFullStore(t *testing.T) {
	eachKind(t, func(t *testing.T, open func() *Store) {
		s := open()
		// Three of these fit, and each takes two messages of NATS.
		record := func(i int) Record { return Record{Response: key(i), Input: strings.Repeat("é", 150_000) + key(i)} }
		expect := func(stored string) {
			t.Helper()
			for i, mark := range stored {
				got, err := s.Load(t.Context(), key(i), true, admitAll)
				if mark == '+' && (err != nil || got != record(i)) || mark == '-' && !errors.Is(err, ErrNotFound) {
					t.Fatalf("record %d of %s: got %.40v, %v", i, stored, got, err)
				}
			}
		}
		for i := range 3 {
			check(t, s.Save(t.Context(), key(i), record(i)))
		}
		expect("+++-")
		check(t, s.Delete(t.Context(), key(1)))
		if err := s.Delete(t.Context(), key(1)); !errors.Is(err, ErrNotFound) {
			t.Errorf("deleting again: %v", err)
		}
		if _, isMemory := s.backend.(memory); !isMemory {
			s = open()
		}
		check(t, s.Save(t.Context(), key(3), record(3)))
		expect("+-++")
		check(t, s.Save(t.Context(), key(4), record(4)))
		expect("--+++")
		if err := s.Save(t.Context(), key(5), Record{Input: strings.Repeat("a", MinBytes/2)}); !errors.Is(err, ErrTooLarge) {
			t.Errorf("half of the store: %v", err)
		}
		_, err := s.Load(t.Context(), key(4), false, func(bytes int64) error { return fmt.Errorf("%d bytes", bytes) })
		if err == nil || err.Error() != "32 bytes" {
			t.Errorf("without its input, the read was admitted as %v", err)
		}
	})
}

func TestTheFirstFormatIsWrittenAndRead(t *testing.T) {
	want := Record{
		Response: `{"id":"resp_` + key(1) + `","output":[{"type":"message","role":"assistant","content":[{"type":"output_text","text":"Ça va"}]}]}`,
		Input:    "[{\"role\": \"user\",\n\"content\": \"Hello\"}]",
	}
	golden, err := os.ReadFile("testdata/v1.response")
	check(t, err)
	if got := want.encode(); string(got) != string(golden) {
		t.Errorf("wrote %s", got)
	}
	if got, err := readRecord(strings.NewReader(string(golden)), true, admitAll); got != want || err != nil {
		t.Errorf("read %v, %v", got, err)
	}
	for text, problem := range map[string]string{
		"": "damaged", string(golden[:len(golden)-5]): "damaged", strings.Replace(string(golden), "Hello", "Jello", 1): "damaged",
		strings.Replace(string(golden), `"version":1`, `"version":2`, 1): "format 2",
	} {
		if _, err := readRecord(strings.NewReader(text), true, admitAll); err == nil || !strings.Contains(err.Error(), problem) {
			t.Errorf("%q: got %v, want %q", text, err, problem)
		}
	}
}

func TestAFolderLosesOnlyItsOwnUnfinishedFiles(t *testing.T) {
	dir := t.TempDir()
	for _, name := range []string{key(1) + partSuffix, "notes.part"} {
		check(t, os.WriteFile(filepath.Join(dir, name), make([]byte, 2*MinBytes), 0o600))
	}
	_, err := openFolder(dir, MinBytes)
	check(t, err)
	if left, _ := os.ReadDir(dir); len(left) != 1 || left[0].Name() != "notes.part" {
		t.Errorf("left %v", left)
	}
}

func TestABadSettingIsRefusedByItsFlag(t *testing.T) {
	for _, cfg := range []Config{
		{URL: "memory"}, {URL: "redis://:secret@host"}, {URL: "file://relative"}, {URL: "file:///"}, {URL: "jetstream://a.b"},
		{URL: "memory://?size=1G"}, {URL: "memory://", Bytes: 7}, {Bytes: MinBytes},
	} {
		if err := cfg.Check(); err == nil || !strings.HasPrefix(err.Error(), "--responses-store") || strings.Contains(err.Error(), "secret") {
			t.Errorf("%+v: got %v", cfg, err)
		}
	}
}
