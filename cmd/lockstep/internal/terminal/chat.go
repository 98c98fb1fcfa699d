// Package terminal is a chat with a running server, for a person at a terminal or for a pipe.
package terminal

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/lockstep/lockstep/cmd/lockstep/internal/client"
	"github.com/lockstep/lockstep/cmd/lockstep/internal/terminal/plain"
)

// Help lists what can be typed.
const Help = `Ctrl-C stops an answer; at the prompt it leaves, as do Ctrl-D and /exit.
/clear forgets the conversation. A message of several lines goes between two lines of """.`

// A long prompt on a busy CPU takes minutes, and a recovery takes seconds.
const firstTokenWait, nextTokenWait = 10 * time.Minute, time.Minute

// Chat is one conversation.
type Chat struct {
	Client        *client.Client
	Model, System string
	Fields        map[string]any // added to every request

	In          io.Reader
	Out, Status io.Writer // answers; everything else
	Interrupts  <-chan os.Signal

	history []json.RawMessage
}

var errStopped = errors.New("stopped")

// Run chats until the input ends. A failed answer ends it too, unless a person is there to try again.
func (c *Chat) Run(ctx context.Context) error {
	err := c.interruptibly(ctx, func(ctx context.Context) error {
		model, err := c.Client.FindModel(ctx, c.Model)
		c.Model = model.ID
		return err
	})
	if err != nil {
		return c.Client.Explain(err)
	}
	in := newInput(c.In, c.Status)
	if in.editor != nil {
		c.remark(plain.Line(c.Model+" at "+c.Client.URL()) + "\n" + Help)
	}
	for {
		var message string
		err := c.interruptibly(ctx, func(ctx context.Context) (err error) {
			message, err = in.read(ctx)
			return err
		})
		if errors.Is(err, io.EOF) || errors.Is(err, errStopped) || ctx.Err() != nil {
			return nil
		} else if err != nil {
			return err
		}
		switch strings.TrimSpace(message) {
		case "":
		case "/exit", "/quit":
			return nil
		case "/help":
			c.remark(Help)
		case "/clear":
			c.history = nil
			c.remark("[conversation cleared]")
		default:
			err = c.interruptibly(ctx, func(ctx context.Context) error { return c.answer(ctx, message) })
		}
		switch {
		case err == nil || errors.Is(err, errStopped) || ctx.Err() != nil:
		case in.editor == nil:
			return c.Client.Explain(err)
		default:
			c.remark(c.Client.Explain(err).Error() + "\n[that message was dropped; /clear starts over]")
		}
	}
}

// interruptibly runs work under a context that Ctrl-C ends. Work that it cut short returns errStopped.
func (c *Chat) interruptibly(ctx context.Context, work func(context.Context) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	done := make(chan error, 1)
	go func() { done <- work(ctx) }()
	select {
	case err := <-done:
		return err
	case <-c.Interrupts:
		cancel(errStopped)
		<-done
		return errStopped
	}
}

func (c *Chat) answer(ctx context.Context, message string) error {
	asked := append(slices.Clip(c.history), client.Message("user", message))
	if c.history == nil && c.System != "" {
		asked = slices.Insert(asked, 0, client.Message("system", c.System))
	}
	body := map[string]any{"model": c.Model, "messages": asked}
	maps.Copy(body, c.Fields)

	answers, thoughts := lineEnder{out: c.Out}, lineEnder{out: c.Status, dim: Is(c.Status)}
	show := func(text, reasoning string) {
		thoughts.print(reasoning)
		if text != "" {
			thoughts.endLine()
			answers.print(text)
		}
	}
	sent := time.Now()
	answer, err := c.Client.Stream(ctx, client.Call{Route: client.Chat, Body: body, FirstWait: firstTokenWait, NextWait: nextTokenWait, OnOutput: show})
	thoughts.endLine()
	answers.endLine()
	switch {
	case errors.Is(err, errStopped):
		c.remark("[stopped]")
		if answer.Text == "" {
			return err
		}
	case err != nil:
		return err
	default:
		c.remark(speed(answer, sent))
	}
	c.history = append(asked, client.Message("assistant", answer.Text))
	return nil
}

func speed(answer client.Answer, sent time.Time) string {
	usage, first := answer.Usage, answer.Arrivals[0]
	var parts []string
	if usage.Reported {
		parts = append(parts, fmt.Sprintf("%d tokens", usage.Output))
	}
	if writing := answer.End.Sub(first).Seconds(); usage.Output > 1 && writing > 0 {
		parts = append(parts, fmt.Sprintf("%.1f tokens/s", float64(usage.Output-1)/writing))
	}
	parts = append(parts, fmt.Sprintf("first after %d ms", first.Sub(sent).Milliseconds()))
	if usage.Cached != nil && *usage.Cached > 0 {
		parts = append(parts, fmt.Sprintf("%d of %d prompt tokens cached", *usage.Cached, usage.Input))
	}
	if d := usage.Drafts; d.Proposed > 0 {
		parts = append(parts, fmt.Sprintf("%d of %d draft tokens accepted (%d%%)", d.Accepted, d.Proposed, 100*d.Accepted/d.Proposed))
	}
	if answer.Finish == "length" {
		parts = append(parts, "cut at the token limit")
	}
	return "[" + strings.Join(parts, ", ") + "]"
}

func (c *Chat) remark(text string) {
	line := lineEnder{out: c.Status, dim: Is(c.Status)}
	line.print(text)
	line.endLine()
}

// lineEnder prints text without its control characters, and knows whether it left a line open.
type lineEnder struct {
	out       io.Writer
	dim, open bool
}

func (l *lineEnder) print(text string) {
	if text = plain.Text(text); text == "" {
		return
	}
	l.open = !strings.HasSuffix(text, "\n")
	if l.dim {
		text = "\x1b[2m" + text + "\x1b[0m"
	}
	fmt.Fprint(l.out, text)
}

func (l *lineEnder) endLine() {
	if l.open {
		l.print("\n")
	}
}
