package terminal

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/term"

	"github.com/lockstep/lockstep/internal/files/userfile"
)

// Is reports whether a reader or writer is a terminal.
func Is(stream any) bool {
	file, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

const (
	prompt, continuation = "> ", "… "
	fence                = `"""`
	maxLineBytes         = 16 << 20
)

// input reads messages through a line editor with history, or else from a pipe.
type input struct {
	editor *term.Terminal
	fd     int
	pipe   *bufio.Scanner
}

func newInput(in io.Reader, echo io.Writer) *input {
	if Is(in) && Is(echo) {
		screen := struct {
			io.Reader
			io.Writer
		}{in, echo}
		return &input{editor: term.NewTerminal(screen, prompt), fd: int(in.(*os.File).Fd())}
	}
	pipe := bufio.NewScanner(in)
	if !Is(in) { // looking for a BOM would wait for three bytes
		pipe = bufio.NewScanner(userfile.NewReader(in))
	}
	pipe.Buffer(nil, maxLineBytes)
	return &input{pipe: pipe}
}

// read returns the next message. If ctx ends first, the input cannot be read again.
func (in *input) read(ctx context.Context) (string, error) {
	if in.editor != nil {
		// The terminal is raw only while typing, so that Ctrl-C is a signal during an answer.
		cooked, err := term.MakeRaw(in.fd)
		if err != nil {
			return "", err
		}
		defer term.Restore(in.fd, cooked) //nolint:errcheck // it fails only if the terminal is gone
		if width, height, err := term.GetSize(in.fd); err == nil && width > 0 {
			_ = in.editor.SetSize(width, height) // fails only on a write, which the next read reports
		}
		in.editor.SetBracketedPasteMode(true)
		defer in.editor.SetBracketedPasteMode(false)
	}
	var message string
	done := make(chan error, 1)
	go func() {
		var err error
		message, err = in.message()
		done <- err
	}()
	select {
	case err := <-done:
		return message, err
	case <-ctx.Done():
		return "", context.Cause(ctx)
	}
}

// message joins the lines of a paste, or of a fenced block.
func (in *input) message() (string, error) {
	var lines []string
	for fenced := false; ; {
		line, err := in.line(fenced || lines != nil)
		pasted := errors.Is(err, term.ErrPasteIndicator)
		switch {
		case errors.Is(err, io.EOF) && in.pipe != nil && lines != nil:
			return strings.Join(lines, "\n"), nil
		case err != nil && !pasted:
			return "", err
		case !pasted && strings.TrimSpace(line) == fence && (fenced || lines == nil):
			fenced = !fenced
		default:
			lines = append(lines, line)
		}
		if !fenced && !pasted {
			return strings.Join(lines, "\n"), nil
		}
	}
}

func (in *input) line(continued bool) (string, error) {
	if in.editor != nil {
		in.editor.SetPrompt(prompt)
		if continued {
			in.editor.SetPrompt(continuation)
		}
		line, err := in.editor.ReadLine()
		if errors.Is(err, io.EOF) {
			in.editor.SetPrompt("")
			fmt.Fprintln(in.editor)
		}
		return line, err
	}
	switch {
	case in.pipe.Scan():
		return in.pipe.Text(), nil
	case errors.Is(in.pipe.Err(), bufio.ErrTooLong):
		return "", fmt.Errorf("a line of input is over %d MiB", maxLineBytes>>20)
	case in.pipe.Err() != nil:
		return "", in.pipe.Err()
	}
	return "", io.EOF
}
