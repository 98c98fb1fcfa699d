package stall

import (
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/lockstep/lockstep/internal/fault"
	"github.com/lockstep/lockstep/internal/report"
)

func TestClockDoesNotCountItsReadersPause(t *testing.T) {
	var c Clock
	start := c.Read(time.Unix(1e9, 0)).Awake
	if now := c.Read(start.Add(Tick)); now.Since(start) != Tick || !now.PausedAt.IsZero() {
		t.Errorf("a tick took %v, paused at %v", now.Since(start), now.PausedAt)
	}
	if woke := c.Read(start.Add(time.Hour)); woke.Since(start) != Tick+longestGap || !woke.PausedAt.Equal(woke.Awake) {
		t.Errorf("with the pause %v have passed, paused at %v", woke.Since(start), woke.PausedAt)
	}
}

func TestRecorderKeepsTheNewestAndTheSlowest(t *testing.T) {
	var r Recorder
	const last = 3 * recentSteps
	for number := uint64(1); number <= last; number++ {
		step := &report.Step{Number: number}
		r.Sent(step)
		r.Done(step, 1+map[uint64]report.Micros{5: 900, last: 800}[number])
	}
	r.Account(report.RankStep{Step: last, Rank: 1})
	r.Account(report.RankStep{Step: last - recentSteps}) // its place has been reused
	numbers := func(steps []report.Step) (all []uint64) {
		for _, step := range steps {
			all = append(all, step.Number)
		}
		return all
	}
	newest := r.Last(2, func(*report.Step) bool { return true })
	if !slices.Equal(numbers(newest), []uint64{last - 1, last}) || len(newest[1].Ranks) != 1 {
		t.Errorf("the newest are %+v", newest)
	}
	if got := numbers(r.Slowest(2)); !slices.Equal(got, []uint64{5, last}) {
		t.Errorf("the slowest are %v", got)
	}
	if got := numbers(r.Last(9, func(s *report.Step) bool { return s.Number == 5 || s.Number == recentSteps })); !slices.Equal(got, []uint64{5}) {
		t.Errorf("of two old steps, %v are found; want the slow one", got)
	}
}

func TestOnlyASteadilySlowRankIsAStraggler(t *testing.T) {
	for name, c := range map[string]struct {
		computed func(step int) report.Micros // by rank 1, where rank 0 takes 10 ms
		want     float64
	}{
		"three times as slow": {func(int) report.Micros { return 30_000 }, 3},
		"an uneven share":     {func(int) report.Micros { return 15_000 }, 0},
		"one hiccup":          {func(step int) report.Micros { return 10_000 + map[int]report.Micros{100: 1_500_000}[step] }, 0},
	} {
		s, reports := NewStragglers(2), 0
		for step := range 300 {
			length := c.computed(step)
			for _, account := range []report.RankStep{{Rank: 0, End: length, Waited: length - 10_000}, {Rank: 1, End: length}} {
				if s.Observe(account) {
					reports++
				}
			}
		}
		if s.Ratio(0) != 0 || s.Ratio(1) != c.want || reports != min(1, int(c.want)) {
			t.Errorf("%s: ratios %v and %v, reported %d times", name, s.Ratio(0), s.Ratio(1), reports)
		}
	}
}

func TestArchiveIsBoundedAndRemovesOnlyItsOwnFiles(t *testing.T) {
	dir := t.TempDir()
	names := []string{"notes.json", "stall-0.json"}
	for i := range keptOnDisk {
		names = append(names, fmt.Sprintf("stall-20010101T000000.000Z-%04d.json", i))
	}
	for _, name := range names {
		if err := os.WriteFile(filepath.Join(dir, name), nil, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	a := NewArchive(dir, slog.New(slog.DiscardHandler))
	var s *report.Stall
	for epoch := range uint64(keptInMemory + 1) {
		s = &report.Stall{Time: time.Now(), Epoch: epoch}
		a.Add(s)
	}
	if list := a.List(); len(list) != keptInMemory || list[0].Epoch != 1 {
		t.Errorf("%d reports from epoch %d", len(list), list[0].Epoch)
	}
	a.Save(s)
	for i, name := range append(names, fileName(s.ID)) {
		if _, err := os.Stat(filepath.Join(dir, name)); (err != nil) != (i == 2) {
			t.Errorf("%s: %v; want only the oldest report removed", name, err)
		}
	}
}

func TestUnwritableFolderIsLogged(t *testing.T) {
	var log strings.Builder
	NewArchive(filepath.Join(os.DevNull, "stalls"), slog.New(slog.NewTextHandler(&log, nil))).Save(&report.Stall{})
	if !strings.Contains(log.String(), "--stall-dir") {
		t.Errorf("logged %q", log.String())
	}
}

func TestAHoldupNamesTheRankThatStandsStill(t *testing.T) {
	const pause = 1400 * time.Millisecond
	waits := func(r *Rank) { r.ProgressAt, r.Beat.WaitingFor = ago(pause), 1 }
	for name, c := range map[string]struct {
		second           *Rank
		sentAgo, natsAgo time.Duration
		resumedAgo, want time.Duration
	}{
		"it is silent":                         {second: rank(silent(pause, Accepts)), sentAgo: timeout, resumedAgo: time.Hour, want: pause},
		"it is heard and makes no progress":    {second: rank(still), sentAgo: timeout, resumedAgo: time.Hour, want: timeout},
		"only the time since the step counts":  {second: rank(silent(pause, Accepts)), sentAgo: time.Second, resumedAgo: time.Hour, want: time.Second},
		"it computes a long step":              {second: rank(), sentAgo: timeout, resumedAgo: time.Hour},
		"NATS is what is silent":               {second: rank(silent(pause, Accepts)), sentAgo: timeout, natsAgo: pause, resumedAgo: time.Hour},
		"the coordinator has only just awoken": {second: rank(silent(pause, Accepts)), sentAgo: timeout},
	} {
		culprit, lasted := Holdup(&Group{
			Now: now, Step: step, SentAt: ago(c.sentAgo), NATSHeardAt: ago(c.natsAgo), ResumedAt: ago(c.resumedAgo), Ranks: []*Rank{rank(waits), c.second},
		})
		if lasted != c.want || (culprit == 1) != (c.want > 0) || culprit == 0 {
			t.Errorf("%s: rank %d for %v, want %v", name, culprit, lasted, c.want)
		}
	}
}

func TestTheFolderAddsItsGoodReportsAndNoOtherFile(t *testing.T) {
	dir, log := t.TempDir(), slog.New(slog.DiscardHandler)
	earlier := &report.Stall{Time: time.Now().Add(-time.Hour), Verdict: "old", Error: fault.Error{Cause: fault.Frozen}, Requests: []string{"a"}}
	before := NewArchive(dir, log)
	before.Add(earlier)
	before.Save(earlier)
	if err := os.WriteFile(filepath.Join(dir, "stall-20010101T000000.000Z-1.json"), []byte("{"), 0o600); err != nil {
		t.Fatal(err)
	}
	a := NewArchive(dir, log)
	a.Add(&report.Stall{Time: time.Now(), Verdict: "new"})
	if all := a.All(); len(all) != 2 || !all[0].Earlier || all[0].Verdict != "old" || all[0].Requests != nil || all[1].Earlier {
		t.Errorf("the folder lists %+v", all)
	}
	if found := a.Find(earlier.ID); found == nil || len(found.Requests) != 1 || a.Find("x/../"+filePrefix+earlier.ID) != nil {
		t.Errorf("found %+v, or a report by a path", found)
	}
}
