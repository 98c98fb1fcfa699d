package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/spf13/cobra"

	"github.com/lockstep/lockstep/internal/natsdial"
	"github.com/lockstep/lockstep/internal/stores/survey"
	"github.com/lockstep/lockstep/transport"
)

func newCacheCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "cache",
		Short: "Count, check or empty what Lockstep has in a KV store",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(
		newSurveyCommand("stats", "Count the pages and the speculation state in a store", printAmounts),
		newSurveyCommand("verify", "Read every entry and delete the damaged ones; the exit code is 2 if there were any", verifyStore),
		newSurveyCommand("clear", "Delete what Lockstep wrote to a store, and nothing else", clearStore),
	)
	return cmd
}

func newSurveyCommand(name, short string, act func(context.Context, io.Writer, *survey.Survey) error) *cobra.Command {
	var cluster clusterFlags
	var urls []string
	cmd := &cobra.Command{
		Use:     name + " URL...",
		Short:   short,
		Example: "  lockstep cache " + name + " file:///var/cache/lockstep redis://localhost:6379",
		RunE: func(cmd *cobra.Command, args []string) error {
			urls := slices.Concat(args, urls)
			if len(urls) == 0 {
				return fmt.Errorf("name a store as --kv-store does: lockstep cache %s file:///DIR", name)
			}
			for _, url := range urls {
				if err := survey.Check(url); err != nil {
					return err
				}
			}
			nats := storeNATS{cfg: cluster.transport()}
			defer nats.close()
			var failures []error
			for _, url := range urls {
				s, err := survey.New(cmd.Context(), url, nats.locate)
				if err == nil {
					err = act(cmd.Context(), cmd.OutOrStdout(), s)
					s.Close()
				}
				failures = append(failures, err)
			}
			return errors.Join(failures...)
		},
	}
	cmd.Flags().SortFlags = false
	cmd.Flags().StringArrayVar(&urls, "kv-store", nil, "a store's `URL`, as for serve; the same as an argument")
	cluster.addConnection(cmd.Flags(), "`URL` of the NATS that has a jetstream:// store; without it, the embedded server's folder is opened")
	cluster.addJetStream(cmd.Flags())
	return cmd
}

// storeNATS reaches JetStream on an outside server, or else in the folder that `serve` uses for its embedded one.
type storeNATS struct {
	cfg      transport.Config
	embedded *transport.Server
}

func (n *storeNATS) locate() (natsdial.Config, error) {
	if n.cfg.URL == "" {
		token := rand.Text()
		server, err := transport.Serve("127.0.0.1:0", token)
		if err != nil {
			return natsdial.Config{}, err
		}
		n.embedded = server
		n.cfg = transport.Config{URL: "nats://" + server.Addr().String(), Cluster: n.cfg.Cluster, Token: token}
	}
	if n.embedded == nil {
		return natsdial.Config(n.cfg), nil
	}
	return natsdial.Config(n.cfg), n.embedded.EnableJetStream(n.cfg.Cluster)
}

func (n *storeNATS) close() {
	if n.embedded != nil {
		n.embedded.Close()
	}
}

func amounts(s *survey.Survey) string {
	var checkpoints string
	if s.Checkpoints.Entries > 0 {
		checkpoints = fmt.Sprintf(", %d entries of checkpoints (%.1f MiB)", s.Checkpoints.Entries, float64(s.Checkpoints.Bytes)/(1<<20))
	}
	return fmt.Sprintf("%d pages (%.1f MiB)%s and %d entries of speculation state (%.1f MiB)",
		s.Pages.Entries, float64(s.Pages.Bytes)/(1<<20), checkpoints, s.Journals.Entries, float64(s.Journals.Bytes)/(1<<20))
}

func printAmounts(_ context.Context, out io.Writer, s *survey.Survey) error {
	_, err := fmt.Fprintf(out, "%s: %s\n", s.Name, amounts(s))
	return err
}

type foundDamage struct{ store string }

func (d foundDamage) Error() string { return d.store + " had damaged entries, which are now deleted" }
func (foundDamage) ExitCode() int   { return 2 }

func verifyStore(ctx context.Context, out io.Writer, s *survey.Survey) error {
	verdict, err := s.Verify(ctx, func(key string, why error) { fmt.Fprintf(out, "%s: %v\n", key, why) })
	if err != nil {
		return err
	}
	_, err = fmt.Fprintf(out, "%s: %d sound, %d damaged, %d of another version and not read\n", s.Name, verdict.Sound, verdict.Damaged, verdict.OtherVersion)
	if verdict.Damaged > 0 {
		return foundDamage{s.Name}
	}
	return err
}

func clearStore(ctx context.Context, out io.Writer, s *survey.Survey) error {
	if err := s.Clear(ctx); err != nil {
		return err
	}
	_, err := fmt.Fprintf(out, "%s: deleted %s\n", s.Name, amounts(s))
	return err
}
