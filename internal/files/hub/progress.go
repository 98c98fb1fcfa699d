package hub

import (
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"github.com/vbauerster/mpb/v8"
	"github.com/vbauerster/mpb/v8/decor"
	"golang.org/x/term"
)

const (
	// minShownBytes keeps files that take no time out of the display.
	minShownBytes = 1 << 20
	lineInterval  = 5 * time.Second
)

// progress tells the user about downloads, which can run at the same time.
type progress struct {
	mu       sync.Mutex
	out      io.Writer
	terminal bool
	bars     *mpb.Progress // made for the first bar, because closing it takes a refresh
}

func newProgress(out io.Writer) *progress {
	if out == nil {
		out = io.Discard
	}
	file, ok := out.(*os.File)
	return &progress{out: out, terminal: ok && term.IsTerminal(int(file.Fd()))}
}

func (p *progress) note(format string, args ...any) {
	p.mu.Lock()
	defer p.mu.Unlock()
	out := p.out
	if p.bars != nil {
		out = p.bars // prints above the bars
	}
	fmt.Fprintf(out, format+"\n", args...)
}

func (p *progress) close() {
	if p.bars != nil {
		p.bars.Wait()
	}
}

// meter shows one download: as a bar, as lines or, with neither, not at all.
type meter struct {
	file     remoteFile
	bar      *mpb.Bar
	lines    *progress
	lastLine time.Time
}

func (p *progress) start(file remoteFile, written int64) *meter {
	m := &meter{file: file}
	switch {
	case file.size < minShownBytes:
	case p.terminal:
		p.mu.Lock()
		defer p.mu.Unlock()
		if p.bars == nil {
			p.bars = mpb.New(mpb.WithOutput(p.out))
		}
		m.bar = p.bars.AddBar(file.size,
			mpb.PrependDecorators(decor.Name(file.name, decor.WCSyncSpaceR)),
			mpb.AppendDecorators(decor.Counters(decor.SizeB1000(0), "% .1f / % .1f", decor.WCSyncSpace)))
		m.set(written)
	default:
		m.lines = p
		m.set(written)
	}
	return m
}

func (m *meter) set(written int64) {
	switch {
	case m.bar != nil:
		m.bar.SetCurrent(written)
	case m.lines != nil && (written == m.file.size || time.Since(m.lastLine) >= lineInterval):
		m.lastLine = time.Now()
		m.lines.note("downloading %s: %s of %s", m.file.name, megabytes(written), megabytes(m.file.size))
	}
}

// stop leaves an unfinished bar where it is.
func (m *meter) stop() {
	if m.bar != nil {
		m.bar.Abort(false)
	}
}

func megabytes(bytes int64) string { return fmt.Sprintf("%.1f MB", float64(bytes)/1e6) }
