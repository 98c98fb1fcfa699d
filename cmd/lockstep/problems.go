package main

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/pflag"

	"github.com/lockstep/lockstep/cmd/lockstep/internal/respell"
)

// respell sets the flags from a command line and the environment, and returns the line's other words.
// Its problems are kept for check, so that they are reported together with those of the values.
func (f *serveFlags) respell(args []string, flags *pflag.FlagSet) []string {
	line, err := respell.Serve(args, os.Environ(), flags)
	f.notes = line.Notes
	f.misspelt = err
	return line.Models
}

// check completes the Config, and names every problem that can be known without the model.
func (f *serveFlags) check(flags *pflag.FlagSet, models []string) error {
	translateErr := f.translate(flags, models)
	err := errors.Join(f.misspelt, translateErr, f.Check())
	if err == nil {
		return nil
	}
	problems := strings.Split(err.Error(), "\n")
	if len(problems) == 1 {
		return err
	}
	return fmt.Errorf("%d problems:\n  %s", len(problems), strings.Join(problems, "\n  "))
}
