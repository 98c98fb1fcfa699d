package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/lockstep/lockstep/cmd/lockstep/internal/client"
	"github.com/lockstep/lockstep/cmd/lockstep/internal/terminal"
)

func newChatCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "chat",
		Short: "Chat with a running server",
		Long: "Chat with a running server. Answers go to standard output, and their speed to standard error.\n\n" +
			terminal.Help + "\n\nWith piped input, each line is a message.",
		Args:        cobra.NoArgs,
		Annotations: map[string]string{"signals": "Ctrl-C stops the answer, not the chat"},
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	url := flags.String("url", "http://127.0.0.1:8000", "the server")
	key := flags.String("api-key", "", "bearer `KEY` (default $LOCKSTEP_API_KEY)")
	chat := terminal.Chat{Fields: map[string]any{}}
	flags.StringVar(&chat.Model, "model", "", "model `NAME` (default the first listed)")
	flags.StringVar(&chat.System, "system", "", "system prompt")
	// Each of these is a request field, sent only if given, so that the server's defaults apply.
	decimals := []string{"temperature", "top-p", "min-p", "repetition-penalty", "presence-penalty", "frequency-penalty"}
	integers := []string{"top-k", "max-tokens", "seed"}
	field := strings.NewReplacer("-", "_").Replace
	for _, name := range decimals {
		flags.Float64(name, 0, "the request's "+field(name)+" (default the server's)")
	}
	for _, name := range integers {
		flags.Int64(name, 0, "the request's "+field(name)+" (default the server's)")
	}

	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		for _, name := range append(decimals, integers...) {
			if value := flags.Lookup(name).Value.String(); !json.Valid([]byte(value)) {
				return fmt.Errorf("--%s is %s; it must be a finite number", name, value)
			} else if flags.Changed(name) {
				chat.Fields[field(name)] = json.Number(value)
			}
		}
		if chat.Client, err = client.New(*url, cmp.Or(*key, os.Getenv("LOCKSTEP_API_KEY")), nil); err != nil {
			return err
		}
		defer chat.Client.Close()
		ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGTERM, syscall.SIGHUP)
		defer stop()
		interrupts := make(chan os.Signal, 1)
		signal.Notify(interrupts, os.Interrupt)
		defer signal.Stop(interrupts)
		chat.In, chat.Out, chat.Status, chat.Interrupts = cmd.InOrStdin(), cmd.OutOrStdout(), cmd.ErrOrStderr(), interrupts
		return chat.Run(ctx)
	}
	return cmd
}
