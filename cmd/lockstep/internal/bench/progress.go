package bench

import (
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/lockstep/lockstep/cmd/lockstep/internal/terminal/plain"
)

const (
	eraseLine    = "\r\x1b[K"
	liveRunes    = 79 // a line that wraps cannot be erased
	liveInterval = 250 * time.Millisecond
	logInterval  = 15 * time.Second
)

// progressLine shows a running round: rewritten in place on a terminal, and as an occasional line elsewhere.
type progressLine struct {
	out   io.Writer
	live  bool
	title string
	done  chan struct{}
	shown sync.WaitGroup
}

func startProgress(ro *round) *progressLine {
	p := &progressLine{out: ro.Progress, live: ro.Live, title: ro.Axis.At(ro.load), done: make(chan struct{})}
	if len(ro.Targets) > 1 {
		p.title = ro.result.Name + ", " + p.title
	}
	if ro.Rounds > 1 || ro.number > 0 {
		p.title += fmt.Sprintf(", round %d", ro.number+1)
	}
	interval := logInterval
	if p.live {
		interval = liveInterval
	}
	p.shown.Go(func() {
		for ticks := time.Tick(interval); ; {
			select {
			case <-ticks:
				p.show(status(ro))
			case <-p.done:
				return
			}
		}
	})
	return p
}

func status(ro *round) string {
	ended, failed, tokens := ro.tally.progress()
	elapsed := time.Since(ro.start)
	open, silence := ro.activity.now()
	text := fmt.Sprintf("%.0f s, %d done, %d open", elapsed.Seconds(), ended-failed, open)
	if failed > 0 {
		text += fmt.Sprintf(", %d failed", failed)
	}
	if silence > 2*time.Second {
		return text + fmt.Sprintf(", no token for %.0f s", silence.Seconds())
	}
	if tokens > 0 { // they are counted when a request ends
		text += fmt.Sprintf(", %.0f tokens/s", float64(tokens)/elapsed.Seconds())
	}
	return text
}

func (p *progressLine) show(status string) {
	if p.live {
		fmt.Fprintf(p.out, "%s%.*s", eraseLine, liveRunes, plain.Line(p.title+": "+status))
	} else {
		fmt.Fprintln(p.out, plain.Line(p.title+": "+status))
	}
}

func (p *progressLine) finish(summary string) {
	close(p.done)
	p.shown.Wait()
	if p.live {
		fmt.Fprint(p.out, eraseLine)
	}
	fmt.Fprintln(p.out, plain.Line(p.title+": "+summary))
}
