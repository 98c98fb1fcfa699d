// Command lockstep serves language models, joins workers to a server, load-tests one and traces its stalls.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/engine/cpu"
	"github.com/lockstep/lockstep/internal/host"
	"github.com/lockstep/lockstep/internal/wire"
)

const (
	exitFailure     = 1
	exitInterrupted = 130
)

func main() {
	if err := execute(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "lockstep:", err)
		if coded, ok := errors.AsType[exitCoder](err); ok {
			os.Exit(coded.ExitCode())
		}
		os.Exit(exitFailure)
	}
}

func execute(args []string) error {
	var flags serveFlags
	root := newRootCommand(&flags)
	// llama-server has no commands, so its lines start with a flag.
	if len(args) > 1 && strings.HasPrefix(args[0], "-") && !slices.Contains([]string{"-h", "--help", "--version"}, args[0]) {
		args = slices.Insert(args, 0, "serve")
	}
	if len(args) > 0 && args[0] == "serve" {
		serve, _, _ := root.Find(args[:1]) // it was just added
		if slices.Contains(args, "--help") || slices.Contains(args, "-h") {
			args = []string{"serve", "--help"}
		} else {
			args = slices.Concat([]string{"serve", "--"}, flags.respell(args[1:], serve.Flags()))
		}
	}
	root.SetArgs(args)
	return root.Execute()
}

type exitCoder interface {
	error
	ExitCode() int
}

func newRootCommand(serve *serveFlags) *cobra.Command {
	root := &cobra.Command{
		Use:           "lockstep",
		Short:         "An LLM inference server that gives one answer and never hangs",
		Version:       host.Version(),
		SilenceErrors: true,
		SilenceUsage:  true,
		PersistentPreRun: func(cmd *cobra.Command, _ []string) {
			if _, own := cmd.Annotations["signals"]; !own {
				cmd.SetContext(untilSignal(cmd.Context()))
			}
		},
	}
	root.SetGlobalNormalizationFunc(dashes)
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see `%s --help`", err, cmd.CommandPath())
	})
	root.AddCommand(newServeCommand(serve), newWorkerCommand(), newDrainCommand(), newBenchCommand(), newStatusCommand(), newTraceCommand(), newCacheCommand(), newChatCommand(),
		newDevicesCommand(), newVersionCommand(),
		newSpellingsTopic())
	addCompletions(root)
	return root
}

// untilSignal ends the context at the first signal, for an orderly stop, and the process at the second.
func untilSignal(parent context.Context) context.Context {
	ctx, cancel := context.WithCancel(parent)
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	go func() {
		<-signals
		cancel()
		<-signals
		os.Exit(exitInterrupted)
	}()
	return ctx
}

func newVersionCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "version",
		Short: "Print what a coordinator and its workers must agree on",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			isa, err := cpu.ISA()
			if err != nil {
				return err
			}
			_, err = fmt.Fprintf(cmd.OutOrStdout(), "lockstep %s\nprotocol %d to %d, arithmetic %d\n%s kernels on %s\n",
				host.Version(), wire.OldestProtocol, wire.Protocol, arch.ArithmeticVersion, isa, host.CPUName())
			return err
		},
	}
}
