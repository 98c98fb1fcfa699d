package main

import (
	"cmp"
	"errors"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/lockstep/lockstep/cmd/lockstep/internal/client"
	"github.com/lockstep/lockstep/cmd/lockstep/internal/trace"
	"github.com/lockstep/lockstep/internal/report"
)

// sourceFlags say where `status` and `trace` read: a server, or the report that is their argument.
type sourceFlags struct{ url, key string }

func (f *sourceFlags) add(cmd *cobra.Command) {
	cmd.Flags().SortFlags = false
	cmd.Flags().StringVar(&f.url, "url", "http://127.0.0.1:8000", "the server")
	cmd.Flags().StringVar(&f.key, "api-key", "", "bearer `KEY` (default $LOCKSTEP_API_KEY)")
}

// open returns saved reports, or else a server.
func (f *sourceFlags) open(cmd *cobra.Command, args []string) (saved []report.Stall, server trace.Server, err error) {
	switch {
	case len(args) == 0:
	case cmd.Flags().Changed("url"):
		return nil, server, errors.New("give either a report or --url, not both")
	case strings.HasPrefix(args[0], "http://") || strings.HasPrefix(args[0], "https://"):
		f.url = args[0]
	default:
		saved, err = trace.ReadReports(args[0], cmd.InOrStdin())
		return saved, server, err
	}
	server.Client, err = client.New(f.url, cmp.Or(f.key, os.Getenv("LOCKSTEP_API_KEY")), nil)
	return nil, server, err
}

type notServing struct{}

func (notServing) Error() string { return "the server takes no requests now" }
func (notServing) ExitCode() int { return 2 }

func newStatusCommand() *cobra.Command {
	var source sourceFlags
	cmd := &cobra.Command{
		Use:   "status [REPORT]",
		Short: "Show a server's groups, ranks and stalls",
		Long: "Show a server's groups, ranks and stalls, or those of a saved stall report.\n\n" +
			"The exit code is 0 if the server is serving, 2 if it is up and not serving, and 1 for any other failure.",
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			saved, server, err := source.open(cmd, args)
			if err != nil {
				return err
			} else if saved != nil {
				return trace.PrintStall(cmd.OutOrStdout(), &saved[len(saved)-1])
			}
			status, err := server.Status(cmd.Context())
			if err != nil {
				return err
			}
			stalls, err := server.Verdicts(cmd.Context())
			if err == nil {
				err = trace.PrintStatus(cmd.OutOrStdout(), &status, stalls)
			}
			if err == nil && !status.Healthy {
				err = notServing{}
			}
			return err
		},
	}
	source.add(cmd)
	return cmd
}
