package generate

import (
	"context"
	"errors"

	"github.com/lockstep/lockstep/coordinator/internal/request"
)

var errUnfinished = errors.New("the engine ended the request before all of its choices had finished")

// run is a job that the engine has taken.
type run struct {
	choices []Choice
	// running counts the choices whose end has not been reported.
	running int
	meter   replyMeter
	backlog backlog

	// changed lists the choices that have output to report.
	changed   []*Choice
	isChanged []bool
}

func newRun(j *Job, stream request.Stream) *run {
	r := &run{choices: newChoices(j), running: len(j.request.Sequences), meter: j.meter, isChanged: make([]bool, len(j.request.Sequences))}
	r.backlog = backlog{stream: stream, meter: &r.meter, isTokenwise: j.isTokenwise}
	return r
}

// collect gathers each choice's whole output.
func (r *run) collect(ctx context.Context) error {
	for r.running > 0 {
		if err := r.advance(ctx); err != nil {
			return err
		}
		for _, c := range r.changed {
			c.compact()
		}
	}
	return nil
}

// stream sends each choice's output after every step. It does not flush the last of it.
func (r *run) stream(ctx context.Context, out Sender) error {
	var sentBytes int64
	var hasMore bool
	send := func() error {
		for _, c := range r.changed {
			out.Send(c)
			sentBytes += c.markSent()
		}
		if r.running == 0 || hasMore {
			return nil
		}
		return out.Flush()
	}
	for r.running > 0 {
		sentBytes = 0
		if err := r.advance(ctx); err != nil {
			return err
		}
		hasMore = r.backlog.hasMore()
		if err := r.backlog.during(ctx, send); err != nil {
			return err
		}
		r.meter.remove(sentBytes)
	}
	return nil
}

// advance waits for events, gives them to their choices, and lists in changed those that can be reported.
func (r *run) advance(ctx context.Context) error {
	for _, c := range r.changed {
		r.isChanged[c.Index] = false
	}
	r.changed = r.changed[:0]
	events, waitingBytes, err := r.backlog.next(ctx)
	if err != nil {
		return err
	}
	r.meter.remove(waitingBytes)
	var grownBytes int64
	for i := range events {
		grownBytes += r.apply(&events[i])
	}
	for _, c := range r.changed {
		if c.Finish != "" {
			r.running--
		}
	}
	return r.meter.add(grownBytes)
}

// apply returns the memory that an event has added to its choice.
func (r *run) apply(event *request.Event) (grownBytes int64) {
	c := &r.choices[event.Index]
	if c.Finish != "" {
		return 0
	}
	wasAwaited := c.Prompt.awaitsScores
	grownBytes = c.add(event)
	if c.Finish != "" && event.Finish == "" {
		r.backlog.stream.Stop(c.Index)
	}
	// A choice reports nothing until its prompt's first choice has brought the scores that they share.
	if c.Prompt.awaitsScores {
		return grownBytes
	}
	r.markChanged(c)
	for i := c.Index + 1; wasAwaited && i < len(r.choices) && r.choices[i].Prompt == c.Prompt; i++ {
		if r.choices[i].hasStarted {
			r.markChanged(&r.choices[i])
		}
	}
	return grownBytes
}

func (r *run) markChanged(c *Choice) {
	if !r.isChanged[c.Index] {
		r.isChanged[c.Index] = true
		r.changed = append(r.changed, c)
	}
}
