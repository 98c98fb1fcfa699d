package stall

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/lockstep/lockstep/internal/host"
	"github.com/lockstep/lockstep/internal/report"
)

const (
	keptInMemory = 64
	keptOnDisk   = 1000
	filePrefix   = "stall-"
)

// Archive keeps stall reports, in memory and in a folder. It is safe for concurrent use.
type Archive struct {
	dir string
	log *slog.Logger

	mu     sync.Mutex
	stalls []report.Stall
}

// NewArchive creates its folder when the first report is saved.
func NewArchive(dir string, log *slog.Logger) *Archive { return &Archive{dir: dir, log: log} }

// Add names a report, lists it and logs its one line. It does no I/O.
func (a *Archive) Add(s *report.Stall) {
	s.Version = report.StallVersion
	s.ID = fmt.Sprintf("%s-%d", s.Time.UTC().Format("20060102T150405.000Z"), s.Epoch)
	a.log.Error("stall: "+s.Verdict, "group", s.Group, "cause", string(s.Cause), "report", a.path(s))
	a.mu.Lock()
	defer a.mu.Unlock()
	if len(a.stalls) == keptInMemory {
		a.stalls = slices.Delete(a.stalls, 0, 1)
	}
	a.stalls = append(a.stalls, *s)
}

// List gives the newest reports, newest last.
func (a *Archive) List() []report.Stall {
	a.mu.Lock()
	defer a.mu.Unlock()
	return append([]report.Stall{}, a.stalls...)
}

func (a *Archive) path(s *report.Stall) string { return filepath.Join(a.dir, filePrefix+s.ID+".json") }

// Save writes a report that was added, and removes the oldest files past the limit.
func (a *Archive) Save(s *report.Stall) {
	text, err := json.Marshal(s)
	if err == nil {
		err = host.ReplaceFile(a.path(s), text)
	}
	if err != nil {
		a.log.Warn("the stall report is only in /debug/stalls; choose a writable --stall-dir", "error", err)
		return
	}
	entries, _ := os.ReadDir(a.dir) // sorted by name, which starts with the time
	entries = slices.DeleteFunc(entries, func(entry os.DirEntry) bool {
		ours, _ := filepath.Match(filePrefix+"2*T*Z-*.json", entry.Name())
		return !ours
	})
	for _, entry := range entries[:max(0, len(entries)-keptOnDisk)] {
		_ = os.Remove(filepath.Join(a.dir, entry.Name()))
	}
}
