package main

import (
	"bytes"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/lockstep/lockstep/cmd/lockstep/internal/trace"
)

func newTraceCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "trace [REPORT]",
		Short: "Show why a request was slow or a step stalled",
		Long: "Show why a request was slow, or why a step stalled, rank by rank. With no flag, that is the newest stall.\n\n" +
			"REPORT is a saved stall report, a --stall-dir (for its newest), or - for standard input. Without one, the server is asked.",
		Example: "  lockstep trace\n  lockstep trace --slow-requests 5\n  lockstep trace --request chatcmpl-5f3a\n  lockstep trace ~/.cache/lockstep/stalls --perfetto stall.json",
		Args:    cobra.MaximumNArgs(1),
	}
	var source sourceFlags
	var query trace.Query
	source.add(cmd)
	flags := cmd.Flags()
	flags.StringVar(&query.Stall, "stall", "", "the stall with this `ID`, as lockstep status lists it")
	flags.Uint64Var(&query.Step, "step", 0, "the step with this `number`")
	flags.StringVar(&query.Request, "request", "", "where the time of the request with this `ID` went, also while it runs, and its steps")
	slowRequests := flags.Int("slow-requests", 0, "list the `N` slowest of the running and recent requests, with their verdicts")
	flags.IntVar(&query.Slowest, "slowest", 0, "the `N` slowest steps that were answered")
	flags.IntVar(&query.Last, "last", 0, "the last `N` steps")
	stacks := flags.Bool("stacks", false, "print the goroutine stacks of a stall too")
	export := flags.String("perfetto", "", "write the steps to a `FILE` for ui.perfetto.dev too")

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		for name, valid := range map[string]bool{"step": query.Step > 0, "slowest": query.Slowest > 0, "last": query.Last > 0, "slow-requests": *slowRequests > 0} {
			if flags.Changed(name) && !valid {
				return fmt.Errorf("--%s must be 1 or more", name)
			}
		}
		saved, server, err := source.open(cmd, args)
		if err == nil && *slowRequests > 0 {
			if saved != nil || query != (trace.Query{}) || *stacks || *export != "" {
				return errors.New("--slow-requests asks a running server, and takes no other flag than --url and --api-key")
			}
			return server.PrintSlowRequests(cmd.Context(), cmd.OutOrStdout(), *slowRequests)
		}
		var view *trace.View
		if err == nil && saved != nil {
			view, err = trace.FindInReports(saved, query)
		} else if err == nil {
			view, err = server.Find(cmd.Context(), query)
		}
		if err == nil {
			err = view.Print(cmd.OutOrStdout())
		}
		if err == nil && *stacks {
			err = view.PrintStacks(cmd.OutOrStdout())
		}
		if err == nil && *export != "" {
			err = exportTrace(view, *export)
		}
		return err
	}
	return cmd
}

func exportTrace(view *trace.View, path string) error {
	var text bytes.Buffer
	if err := view.Export(&text); err != nil {
		return err
	}
	if err := os.WriteFile(path, text.Bytes(), 0o666); err != nil {
		return fmt.Errorf("--perfetto: %w", err)
	}
	return nil
}
