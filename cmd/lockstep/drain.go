package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/lockstep/lockstep/cmd/lockstep/internal/terminal/plain"
	"github.com/lockstep/lockstep/internal/wire"
	"github.com/lockstep/lockstep/transport"
)

const (
	drainPoll, drainReplyTimeout = 100 * time.Millisecond, 3 * time.Second
	// A drain that has begun outlasts a change of leader of this length.
	drainSilence = 30 * time.Second
)

func newDrainCommand() *cobra.Command {
	var cluster clusterFlags
	var request wire.Drain
	var isLeader bool
	var timeout time.Duration
	cmd := &cobra.Command{
		Use:   "drain [HOST | HOST:PID] --nats URL",
		Short: "Move workers' ranks to spares, or the lease to a standby, without a stall",
		Long: "Move the ranks of one worker, or of all on a host, to spares, and return when those workers can be stopped.\n" +
			"They get no rank again until they are restarted. This also works for workers of the first release.",
		Example: "  lockstep drain gpu-7:4711 --nats nats://bus:4222\n  lockstep drain --leader --nats nats://bus:4222",
		Args:    cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			cfg := cluster.transport()
			switch {
			case cfg.URL == "":
				return errors.New("no --nats URL: give the one with which the workers have joined")
			case isLeader == (len(args) > 0):
				return errors.New("give either a worker, as HOST or HOST:PID from `lockstep status`, or --leader")
			case isLeader && request.Force:
				return errors.New("--force is for workers: a leader without a standby is simply stopped")
			}
			conn, err := transport.Dial(cfg)
			if err != nil {
				return err
			}
			defer conn.Close()
			request.Target = strings.Join(args, "")
			request.Proof = wire.Proof(cfg.Token, request.Target)
			ctx, cancel := context.WithTimeout(cmd.Context(), timeout)
			defer cancel()
			free, err := drain(ctx, conn, request)
			if err != nil {
				return err
			}
			_, err = fmt.Fprintf(cmd.OutOrStdout(), "%s can be stopped now\n", plain.Line(strings.Join(free, ", ")))
			return err
		},
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.BoolVar(&isLeader, "leader", false, "have the leading coordinator hand over to a standby, and stand by itself")
	flags.BoolVar(&request.Force, "force", false, "drain a worker even if no spare can take its rank")
	durationVar(flags, &timeout, "timeout", 10*time.Minute, "time after which this command stops waiting; the drain goes on")
	cluster.addConnection(flags, "`URL` of the cluster's NATS")
	return cmd
}

// drain repeats a request until its processes are free. One without a target is for the leader, and is sent only once.
func drain(ctx context.Context, conn *transport.Conn, request wire.Drain) (free []string, err error) {
	subject := wire.DrainSubject
	if request.Target == "" {
		subject = wire.ResignSubject
	}
	for answeredAt := (time.Time{}); ; time.Sleep(drainPoll) {
		reply, err := conn.Request(ctx, subject, wire.Encode(request), drainReplyTimeout)
		switch {
		case len(conn.Denied()) > 0:
			return nil, <-conn.Denied()
		case ctx.Err() != nil:
			return nil, errors.New("the drain is not over yet, and goes on: see `lockstep status`, and whether a spare has the memory for the rank")
		case err != nil && time.Since(answeredAt) < drainSilence:
			continue
		case err != nil:
			return nil, errors.New("no coordinator answers: check --nats and --cluster, that it is of this release, and for --leader that it has --failover")
		}
		answer, err := wire.Decode[wire.Drained](reply)
		switch {
		case err != nil:
			return nil, err
		case answer.Refusal != "":
			return nil, errors.New(plain.Line(answer.Refusal))
		case len(answer.Busy) == 0:
			return answer.Free, nil
		}
		answeredAt = time.Now()
	}
}
