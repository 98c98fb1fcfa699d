package ledger

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/lockstep/lockstep/internal/report"
)

const (
	keptRecent  = 1024
	keptSlowest = 32
	// A log line has this many of a request's causes.
	loggedCauses = 3
)

// Book holds the ledgers of the open requests, of the recent ones and of the slowest. It is safe for concurrent use.
type Book struct {
	log    *slog.Logger
	pauses pauses

	mu   sync.Mutex
	open map[*Ledger]struct{}
	// recent is a ring, and filed counts all that have been put in it.
	recent [keptRecent]*report.Ledger
	filed  int
	// slowest has the slowest first.
	slowest []*report.Ledger
	totals  report.Times
}

// NewBook returns an empty book, which writes a line to the log for each request.
func NewBook(log *slog.Logger) *Book {
	return &Book{log: log, open: map[*Ledger]struct{}{}, totals: report.Times{}}
}

// Open starts the ledger of a request that has just arrived. It must be closed. A nil book gives a nil ledger.
func (b *Book) Open(ctx context.Context, route string) *Ledger {
	if b == nil {
		return nil
	}
	now := b.pauses.read(time.Now())
	l := &Ledger{book: b, arrived: now.at, sheet: sheet{until: now}, phase: report.Reading}
	if pause := b.pauses.justEnded(now.at); pause > 0 {
		unread := min(unreadFor(ctx), pause)
		l.arrived = now.at.Add(-unread)
		l.sheet.times[report.CoordinatorPaused] = unread
	}
	l.facts = report.Ledger{Route: route, Arrived: report.At(l.arrived)}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.open[l] = struct{}{}
	return l
}

// Totals is the time of all requests that the engine has had, and that have ended.
func (b *Book) Totals() report.Times {
	b.mu.Lock()
	defer b.mu.Unlock()
	return maps.Clone(b.totals)
}

func (b *Book) file(l *Ledger, done *report.Ledger) {
	logLine(b.log, done)
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.open, l)
	// A caller who may not use the server must not be able to push out the others' ledgers.
	if done.Status == http.StatusUnauthorized || done.Status == http.StatusForbidden {
		return
	}
	b.recent[b.filed%keptRecent] = done
	b.filed++
	if i, _ := slices.BinarySearchFunc(b.slowest, done, slowerFirst); i < keptSlowest {
		b.slowest = slices.Insert(b.slowest[:min(len(b.slowest), keptSlowest-1)], i, done)
	}
	if done.Submitted > 0 {
		for cause, took := range done.Time {
			b.totals[cause] += took
		}
	}
}

func slowerFirst(a, b *report.Ledger) int { return cmp.Compare(b.Took, a.Took) }

// logLine leaves out the path and any error's message, since both may hold the client's text.
func logLine(log *slog.Logger, l *report.Ledger) {
	if !log.Enabled(context.Background(), slog.LevelInfo) {
		return
	}
	line := []slog.Attr{
		slog.String("id", l.ID), slog.String("route", l.Route), slog.Int("status", l.Status), slog.Duration("took", l.Took.Duration()),
	}
	if l.Submitted > 0 {
		var queued report.Micros
		var largest []string
		for i, cause := range l.Time.Ranked() {
			if cause.IsQueue() {
				queued += l.Time[cause]
			}
			if i < loggedCauses {
				largest = append(largest, fmt.Sprintf("%s %s", cause, l.Time[cause].Prose()))
			}
		}
		line = append(line,
			slog.Duration("queued", queued.Duration()), slog.Duration("first_token", l.FirstToken.Duration()),
			slog.Int("prompt_tokens", l.Prompt), slog.Int("cached_tokens", l.Cached), slog.Int("generated_tokens", l.Generated),
			slog.String("cause", l.Cause.String()), slog.String("spent", strings.Join(largest, ", ")))
		if l.Flag != "" {
			line = append(line, slog.String("flag", l.Flag))
		}
	}
	log.LogAttrs(context.Background(), slog.LevelInfo, "request", line...)
}
