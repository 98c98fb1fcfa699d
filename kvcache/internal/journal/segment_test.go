package journal

import (
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/lockstep/lockstep/internal/stores/entry"
	"github.com/lockstep/lockstep/internal/stores/store"
	"github.com/lockstep/lockstep/kvcache/internal/tier"
)

func FuzzEntry(f *testing.F) {
	key := entry.PageKey([32]byte{})
	f.Add(entry.Seal(key, 3, segment{records: appendRecord(nil, []byte("record"))}.encode()))
	f.Fuzz(func(t *testing.T, data []byte) {
		if entry.Verify(key, data, entry.AnyLength) == nil && string(entry.Seal(key, entry.Depth(data), entry.Payload(data))[12:56]) != string(data[12:56]) {
			t.Error("an entry passed that Seal does not make")
		}
		s, _ := decodeSegment(data)
		var again []byte
		s.each(func(record []byte) { again = appendRecord(again, record) })
		if !strings.HasPrefix(string(s.records), string(again)) {
			t.Error("records that the segment does not hold")
		}
	})
}

// The folder pins the names and contents of segments and marks as they are written. Package kvcache reads them.
func TestSegmentsAndMarksOfVersion1(t *testing.T) {
	const golden = "../../testdata/v1"
	dir := t.TempDir()
	spec, err := store.Parse("file://" + dir)
	if err != nil {
		t.Fatal(err)
	}
	folder, _ := spec.Open(nil)
	l := New(t.Context(), [32]byte{7}, []*tier.Tier{tier.New(t.Context(), spec, folder, slog.Default())}).logs[0]
	for i := range 17 {
		records := appendRecord(nil, fmt.Append(nil, "record ", i))
		if err := l.write(segment{writer: 0x0102030405060708, stamp: uint64(1000 + i), records: records}); err != nil {
			t.Fatal(err)
		}
	}
	files, _ := filepath.Glob(dir + "/j*")
	if pinned, _ := filepath.Glob(golden + "/j*"); len(files) != len(pinned) || len(files) == 0 {
		t.Errorf("wrote %d files, want %d", len(files), len(pinned))
	}
	for _, file := range files {
		got, _ := os.ReadFile(file)
		if want, err := os.ReadFile(filepath.Join(golden, filepath.Base(file))); string(got) != string(want) {
			t.Errorf("%s is %x, want %x (%v)", filepath.Base(file), got, want, err)
		}
	}
}
