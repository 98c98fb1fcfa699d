package stall

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/lockstep/lockstep/internal/host"
	"github.com/lockstep/lockstep/internal/report"
)

const (
	keptInMemory = 64
	keptOnDisk   = 1000
	filePrefix   = "stall-"
	// A larger file is no report of ours.
	maxFileBytes = 64 << 20
)

// Archive keeps stall reports, in memory and in a folder. It is safe for concurrent use.
type Archive struct {
	dir string
	log *slog.Logger

	mu     sync.Mutex
	stalls []report.Stall

	// reading is held while the folder is read, and guards briefs, which has each file's report without its evidence.
	reading sync.Mutex
	briefs  map[string]*report.Stall
}

// NewArchive creates its folder when the first report is saved.
func NewArchive(dir string, log *slog.Logger) *Archive { return &Archive{dir: dir, log: log} }

// Add names a report, lists it and logs its one line. It does no I/O.
func (a *Archive) Add(s *report.Stall) {
	s.Version = report.StallVersion
	s.ID = fmt.Sprintf("%s-%d", s.Time.UTC().Format("20060102T150405.000Z"), s.Epoch)
	path := filepath.Join(a.dir, fileName(s.ID))
	a.log.Error("stall: "+s.Verdict, "group", s.Group, "cause", string(s.Cause), "report", path)
	a.mu.Lock()
	defer a.mu.Unlock()
	if len(a.stalls) == keptInMemory {
		a.stalls = slices.Delete(a.stalls, 0, 1)
	}
	a.stalls = append(a.stalls, *s)
	a.stalls[len(a.stalls)-1].Path = path
}

// List gives this process's newest reports, newest last.
func (a *Archive) List() []report.Stall {
	a.mu.Lock()
	defer a.mu.Unlock()
	return append([]report.Stall{}, a.stalls...)
}

func fileName(id string) string { return filePrefix + id + ".json" }

// Save writes a report that was added, and removes the oldest files past the limit.
func (a *Archive) Save(s *report.Stall) {
	text, err := json.Marshal(s)
	if err == nil {
		err = host.ReplaceFile(filepath.Join(a.dir, fileName(s.ID)), text)
	}
	if err != nil {
		a.log.Warn("the stall report is only in /debug/stalls; choose a writable --stall-dir", "error", err)
		a.forgetPath(s.ID)
		return
	}
	names := a.files()
	for _, name := range names[:max(0, len(names)-keptOnDisk)] {
		_ = os.Remove(filepath.Join(a.dir, name))
	}
}

func (a *Archive) forgetPath(id string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for i := range a.stalls {
		if a.stalls[i].ID == id {
			a.stalls[i].Path = ""
		}
	}
}

// files names the folder's reports, oldest first, since a name starts with the time.
func (a *Archive) files() (names []string) {
	entries, _ := os.ReadDir(a.dir) // A folder that cannot be read has no reports.
	for _, entry := range entries {
		if isOurs, _ := filepath.Match(fileName("2*T*Z-*"), entry.Name()); isOurs {
			names = append(names, entry.Name())
		}
	}
	return names
}

// All is List without the evidence, together with the folder's other reports, which are marked as Earlier.
func (a *Archive) All() []report.Stall {
	a.reading.Lock()
	defer a.reading.Unlock()
	names := a.files()
	// This is read second, so that a report which is saved meanwhile cannot pass for an earlier one.
	all := a.List()
	own := map[string]bool{}
	for i := range all {
		all[i] = all[i].Brief()
		own[fileName(all[i].ID)] = true
	}
	briefs := map[string]*report.Stall{}
	for _, name := range names[max(0, len(names)-keptOnDisk):] {
		if own[name] {
			continue
		}
		brief, isKnown := a.briefs[name]
		if !isKnown {
			if brief = a.read(name); brief != nil {
				*brief = brief.Brief()
			}
		}
		briefs[name] = brief
		if brief != nil {
			all = append(all, *brief)
		}
	}
	a.briefs = briefs
	slices.SortStableFunc(all, func(a, b report.Stall) int { return strings.Compare(a.ID, b.ID) })
	return all
}

// Find returns the whole report with an id, from memory or from the folder, or nil.
func (a *Archive) Find(id string) *report.Stall {
	for _, s := range a.List() {
		if s.ID == id {
			return &s
		}
	}
	// The id is a caller's, so it is only ever compared with the names that the folder lists.
	if name := fileName(id); slices.Contains(a.files(), name) {
		return a.read(name)
	}
	return nil
}

// read returns nil for a file that is damaged, or that a later release wrote.
func (a *Archive) read(name string) *report.Stall {
	path := filepath.Join(a.dir, name)
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() || info.Size() > maxFileBytes {
		return nil
	}
	text, err := os.ReadFile(path)
	if err != nil {
		return nil
	}
	stalls, err := report.ParseStalls(text)
	if err != nil || len(stalls) != 1 || fileName(stalls[0].ID) != name {
		return nil
	}
	stalls[0].Path = path
	stalls[0].Earlier = true
	return &stalls[0]
}
