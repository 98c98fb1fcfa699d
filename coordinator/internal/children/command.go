package children

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"slices"
)

// Command is a command line whose program is held open. An upgrade may delete or replace that file while the server
// runs, and the server's workers should still be the program that it started with.
type Command struct {
	words []string
	// program is nil if it could not be opened. Starting it then says why, if that fails too.
	program *os.File
}

// Hold opens the program of a command line until ctx ends.
func Hold(ctx context.Context, words []string) Command {
	c := Command{words: words}
	if len(words) == 0 {
		return c
	}
	path, err := exec.LookPath(words[0])
	if err != nil {
		return c
	}
	if c.program, err = os.Open(path); err == nil {
		context.AfterFunc(ctx, func() { _ = c.program.Close() })
	}
	return c
}

// with returns the command with more arguments.
func (c Command) with(ctx context.Context, args []string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, c.path(), slices.Concat(c.words[1:], args)...)
	cmd.Args[0] = c.words[0]
	return cmd
}

// path prefers the program's own name, which is what a list of processes shows. Where that leads elsewhere by now,
// Linux can still start the open file. Other systems start whatever has the name.
func (c Command) path() string {
	name := c.words[0]
	if c.program == nil || c.isAt(c.program.Name()) {
		return name
	}
	raw, err := c.program.SyscallConn()
	if err != nil {
		return name
	}
	var held string
	// This fails only once the server is stopping, and then held stays empty.
	_ = raw.Control(func(fd uintptr) { held = fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), fd) })
	if c.isAt(held) {
		return held
	}
	return name
}

func (c Command) isAt(path string) bool {
	held, heldErr := c.program.Stat()
	found, foundErr := os.Stat(path)
	return heldErr == nil && foundErr == nil && os.SameFile(held, found)
}
