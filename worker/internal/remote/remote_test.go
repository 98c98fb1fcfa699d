package remote

import (
	"bytes"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/layout"
	"github.com/lockstep/lockstep/internal/wire"
	"github.com/lockstep/lockstep/transport"
)

var (
	region = arch.Region{Tensor: arch.Tensor{Role: arch.Up, Layer: 3}, Rows: layout.Span{From: 32, To: 34}, Cols: layout.Span{To: 2}}
	data   = []byte("abcdefgh")
	good   = wire.Weights{DType: arch.BF16, Data: data, SHA256: wire.WeightsSum(arch.BF16, data)}
)

const cachedAs = "weights/digest/up.3.32-34.0-2"

// connect talks to a coordinator that gives these replies in turn, and then the last again.
func connect(t *testing.T, digest, cacheDir string, replies ...wire.Weights) (r *Source, asked *atomic.Int64) {
	t.Helper()
	server, err := transport.Serve("127.0.0.1:0", "token")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(server.Close)
	conn, err := server.Dial("")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(conn.Close)
	asked = new(atomic.Int64)
	if _, err := conn.Subscribe(wire.WeightsSubject, wire.MaxControlBytes, func(m transport.Message) {
		_ = m.Reply(wire.Encode(replies[min(int(asked.Add(1)), len(replies))-1]))
	}); err != nil {
		t.Fatal(err)
	}
	return New(conn, digest, cacheDir, 0, slog.New(slog.DiscardHandler)), asked
}

func readsRight(t *testing.T, r *Source) {
	t.Helper()
	if dtype, got, err := r.Read(t.Context(), region, nil); err != nil || dtype != arch.BF16 || !bytes.Equal(got, data) {
		t.Errorf("read %q as %s (%v)", got, dtype, err)
	}
}

func TestStoredFormatIsVersion1(t *testing.T) {
	r, asked := connect(t, "digest", "testdata", wire.Weights{Err: "the golden file was not read"})
	if readsRight(t, r); asked.Load() != 0 {
		t.Error("the coordinator was asked")
	}
	dir := t.TempDir()
	r, _ = connect(t, "digest", dir, good)
	readsRight(t, r)
	golden, _ := os.ReadFile(filepath.Join("testdata", cachedAs))
	if written, err := os.ReadFile(filepath.Join(dir, cachedAs)); err != nil || !bytes.Equal(written, golden) {
		t.Errorf("wrote %q (%v), want %q", written, err, golden)
	}
}

func TestDamagedReplyIsAskedForAgainButNotForEver(t *testing.T) {
	flipped, short := good, wire.Weights{DType: arch.BF16, Data: data[:6], SHA256: wire.WeightsSum(arch.BF16, data[:6])}
	flipped.Data = []byte("abcdefgH")
	r, _ := connect(t, "digest", t.TempDir(), flipped, short, good)
	readsRight(t, r)
	for want, reply := range map[string]wire.Weights{"its checksum does not match": flipped, "the disk is gone": {Err: "the disk is gone"}} {
		r, _ := connect(t, "digest", t.TempDir(), reply)
		if _, _, err := r.Read(t.Context(), region, nil); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestUnwritableCacheCostsOnlyTime(t *testing.T) {
	r, _ := connect(t, "digest", os.DevNull, good)
	readsRight(t, r)
}

func TestDigestNamesNoFolderOutsideTheCache(t *testing.T) {
	dir := t.TempDir()
	for _, digest := range []string{"..", "../.."} {
		r, _ := connect(t, digest, filepath.Join(dir, "cache"), good)
		readsRight(t, r)
	}
	if files, _ := filepath.Glob(filepath.Join(dir, "cache", "weights", "*", "up.*")); len(files) != 2 {
		t.Errorf("in the cache: %v", files)
	}
}
