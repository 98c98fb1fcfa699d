package main

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/lockstep/lockstep/cmd/lockstep/internal/bench"
	"github.com/lockstep/lockstep/cmd/lockstep/internal/bench/report"
	"github.com/lockstep/lockstep/cmd/lockstep/internal/bench/workload"
	"github.com/lockstep/lockstep/cmd/lockstep/internal/client"
	"github.com/lockstep/lockstep/cmd/lockstep/internal/terminal"
)

// benchFlags holds the flags that need more than copying into the Config.
type benchFlags struct {
	*pflag.FlagSet
	config   bench.Config
	workload workloadFlags
	files    benchFiles

	urls, keys, models, headers               []string
	concurrency, requestRate, traceSpeed, slo string
	sloPercent                                float64
}

func newBenchCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "bench",
		Short: "Test an OpenAI-compatible server under rising load",
		Long: `Test an OpenAI-compatible server under rising load: how many clients it holds, where the knee is and why, and why it stalled.

The exit code is the sum of 2 (requests failed), 4 (stalls), 8 (the SLO was missed), 16 (--verify found a changed answer)
and 32 (worse than the baseline). It is 1 if the test could not run, and 130 after Ctrl-C, which keeps what was measured.`,
		Example: `  lockstep bench --concurrency 1,2,4,...,256 --input-len 32 --output-len 30 --html report.html
  lockstep bench --search --slo ttft=500ms,tpot=50ms
  lockstep bench --url ours=127.0.0.1:8000 --url peer=127.0.0.1:8080 --rounds 3
  lockstep bench --from before.json --from after.json`,
		Args: cobra.NoArgs,
	}
	f := &benchFlags{FlagSet: cmd.Flags()}
	f.declare()
	cmd.RunE = func(cmd *cobra.Command, _ []string) error { return f.run(cmd) }
	return cmd
}

func (f *benchFlags) declare() {
	c := &f.config
	f.SortFlags = false
	f.StringArrayVar(&f.urls, "url", []string{"http://127.0.0.1:8000"}, "server to test, as `[NAME=]URL`, with any base path or route; repeat it to compare servers")
	f.StringArrayVar(&f.keys, "api-key", nil, "bearer `KEY`, once for all servers or once for each (default $LOCKSTEP_API_KEY)")
	f.StringArrayVar(&f.models, "model", nil, "model `NAME`, once for all servers or once for each (default the first listed)")
	f.StringArrayVarP(&f.headers, "header", "H", nil, "send `NAME=VALUE` as a header with every request; repeat it for more")

	f.StringVar(&f.concurrency, "concurrency", "1,2,4,...,64", "closed loop: the `LIST` of client counts")
	f.StringVar(&f.requestRate, "request-rate", "", "open loop: the `LIST` of arrival rates, per second")
	f.Float64Var(&c.Burstiness, "burstiness", 0, "gamma `SHAPE` of the gaps between arrivals: below 1 is bursty, and inf is even (default 1, Poisson)")
	f.StringVar(&f.traceSpeed, "trace-speed", "1", "replay a trace at each speed in the `LIST`; 2 is twice as fast")
	f.IntVar(&c.MaxConcurrency, "max-concurrency", 0, "most open requests in an open loop; an arrival that waits is timed from when it was due")
	f.IntVar(&c.Requests, "requests", 0, "requests or conversations per level (default 4 per client or 10 s of arrivals, at least 16)")
	f.DurationVar(&c.Duration, "duration", 0, "send for this long at each level")
	f.IntVar(&c.Rounds, "rounds", 1, "measure each level this many times, and report medians")
	f.DurationVar(&c.KneeTime, "knee-time", 0, "most time for more rounds that narrow the knee's range (default 5m, but 0 with --rounds, --requests or --search)")
	f.IntVar(&c.Warmup, "warmup", 4, "unmeasured requests before the first level")
	f.Uint64Var(&c.Seed, "seed", 0, "seed of prompts and arrivals (default random, so that a second run meets no cache)")

	f.workload.declare(f.FlagSet, c)

	f.StringVar(&f.slo, "slo", "", "`LIMITS` on a request, of ttft, tpot, itl and latency, as in ttft=500ms,tpot=50ms")
	f.Float64Var(&f.sloPercent, "slo-percent", 99, "a level meets the SLO if this percentage of its requests do")
	f.BoolVar(&c.Search, "search", false, "find the highest load that meets --slo, between the lowest and highest listed")
	f.IntVar(&c.Verify, "verify", 0, "after each level, send this many of its seeded requests again alone, and compare")
	f.Lookup("verify").NoOptDefVal = "8"
	f.BoolVar(&c.NoKeepAlive, "no-keep-alive", false, "open a connection for each request, for a server that closes them without notice")
	f.DurationVar(&c.StallTimeout, "stall-timeout", 15*time.Second, "a stream that falls silent for this long has stalled")
	f.DurationVar(&c.QueueTimeout, "queue-timeout", 2*time.Minute, "give up on a request with no first token after this long")

	f.files.declare(f.FlagSet)
}

func (f *benchFlags) run(cmd *cobra.Command) error {
	if err := cmp.Or(f.checkRanges(), f.files.checkOutputs(f.workload.path)); err != nil {
		return err
	}
	runs, err := f.files.readRuns()
	if err != nil {
		return err
	}
	var recordsErr error
	if len(f.files.from) == 0 {
		if err := f.complete(cmd, runs); err != nil {
			return err
		}
		records := f.files.recordTo(&f.config, cmd.OutOrStdout())
		result, err := bench.Run(cmd.Context(), f.config)
		if recordsErr = records.close(); err != nil {
			return err
		}
		runs = append(runs, report.Run{Name: "this run", Report: result})
	}
	return f.files.show(cmd, runs, recordsErr)
}

// complete fills in the Config, and checks that its result can be compared with the baselines.
func (f *benchFlags) complete(cmd *cobra.Command, baselines []report.Run) error {
	c := &f.config
	for _, step := range []func() error{f.readTargets, f.workload.read, f.readLoads, f.readSLO} {
		if err := step(); err != nil {
			return err
		}
	}
	for _, baseline := range baselines {
		if err := report.CheckComparable(baseline, "this run", c.Settings()); err != nil {
			return err
		}
	}
	if !f.Changed("seed") {
		c.Seed = uint64(rand.Int32())
	}
	// These flags say exactly how much to send.
	if !slices.ContainsFunc([]string{"knee-time", "rounds", "requests", "search"}, f.Changed) {
		c.KneeTime = 5 * time.Minute
	}
	c.Progress, c.Live = cmd.ErrOrStderr(), terminal.Is(cmd.ErrOrStderr())
	return nil
}

// numberRanges are the values that the tester's numbers may have.
var numberRanges = []struct {
	flag      string
	low, high float64
}{
	{"requests", 1, 1e9}, {"rounds", 1, 1000}, {"warmup", 0, 1e5}, {"verify", 0, 1e5}, {"max-concurrency", 1, bench.MaxInFlight},
	{"max-turns", 1, 1e6}, {"turns", 1, 1000}, {"prefixes", 1, 1e6}, {"batch-size", 1, 1e4}, {"block-size", 1, 1 << 24},
	{"length-scale", 0.0001, 16}, {"slo-percent", 1, 100}, {"temperature", 0, 100}, {"tolerance", 0.1, 99},
}

func (f *benchFlags) checkRanges() error {
	for _, r := range numberRanges {
		text := f.Lookup(r.flag).Value.String()
		if value, _ := strconv.ParseFloat(text, 64); f.Changed(r.flag) && !(value >= r.low && value <= r.high) {
			return fmt.Errorf("--%s is %s; it must be from %g to %d", r.flag, text, r.low, int(r.high))
		}
	}
	for _, flag := range []string{"duration", "stall-timeout", "queue-timeout"} {
		if d, _ := f.GetDuration(flag); f.Changed(flag) && d <= 0 {
			return fmt.Errorf("--%s is %v; it must be above zero", flag, d)
		}
	}
	for _, flag := range []string{"knee-time", "turn-delay"} {
		if d, _ := f.GetDuration(flag); d < 0 {
			return fmt.Errorf("--%s is %v; it cannot be negative", flag, d)
		}
	}
	if shape := f.config.Burstiness; f.Changed("burstiness") && !(shape >= 0.01 && shape <= 1e6 || math.IsInf(shape, 1)) {
		return fmt.Errorf("--burstiness is %v; it must be from 0.01 to 1000000, or inf", shape)
	}
	return nil
}

// refuseFlags is an error if any of the flags was given.
func refuseFlags(set *pflag.FlagSet, reason string, flags ...string) error {
	if i := slices.IndexFunc(flags, set.Changed); i >= 0 {
		return fmt.Errorf("--%s %s", flags[i], reason)
	}
	return nil
}

func (f *benchFlags) readTargets() (err error) {
	for flag, values := range map[string][]string{"api-key": f.keys, "model": f.models} {
		if len(values) > 1 && len(values) != len(f.urls) {
			return fmt.Errorf("--%s is given %d times for %d servers; give it once, or once for each --url", flag, len(values), len(f.urls))
		}
	}
	for i, url := range f.urls {
		target := bench.Target{URL: url, Key: os.Getenv("LOCKSTEP_API_KEY")}
		if name, address, ok := strings.Cut(url, "="); ok && !strings.Contains(name, "://") && !strings.Contains(name, "?") {
			target.Name, target.URL = name, address
		}
		if len(f.keys) > 0 {
			target.Key = f.keys[i%len(f.keys)]
		}
		if len(f.models) > 0 {
			target.Model = f.models[i%len(f.models)]
		}
		f.config.Targets = append(f.config.Targets, target)
	}
	if f.config.Header, err = bench.ParseHeaders(f.headers); err != nil {
		return fmt.Errorf("--header %w", err)
	}
	return nil
}

func (f *benchFlags) readLoads() (err error) {
	c := &f.config
	given := slices.DeleteFunc([]string{"concurrency", "request-rate", "trace-speed"}, func(flag string) bool { return !f.Changed(flag) })
	flag := "concurrency"
	if len(given) > 1 {
		return fmt.Errorf("--%s and --%s both set the load; give one", given[0], given[1])
	} else if len(given) == 1 {
		flag = given[0]
	} else if file, isFile := c.Workload.(*workload.File); isFile && file.IsTimed {
		flag = "trace-speed"
	}
	c.Axis = report.Axis(strings.ReplaceAll(flag, "-", "_"))
	if c.Loads, err = bench.ParseLoads(f.Lookup(flag).Value.String()); err != nil {
		return fmt.Errorf("--%s: %w", flag, err)
	}
	if c.Axis == report.Concurrency && slices.ContainsFunc(c.Loads, func(n float64) bool { return n != math.Trunc(n) || n > bench.MaxInFlight }) {
		return fmt.Errorf("--concurrency takes whole numbers up to %d", bench.MaxInFlight)
	}
	if c.Search && (len(given) == 0 || len(c.Loads) == 1) {
		highest := 1024 * c.Loads[0]
		if c.Axis == report.Concurrency {
			highest = max(c.Loads[0], min(highest, float64(cmp.Or(c.Requests, bench.MaxInFlight)), bench.MaxInFlight))
		}
		c.Loads = []float64{c.Loads[0], highest}
	}
	if c.Axis == report.Concurrency && f.Changed("max-concurrency") {
		return errors.New("--max-concurrency is for --request-rate or a trace; --concurrency sets the number of clients")
	}
	if c.Axis != report.RequestRate {
		return refuseFlags(f.FlagSet, "needs --request-rate", "burstiness")
	}
	return nil
}

func (f *benchFlags) readSLO() (err error) {
	if !f.Changed("slo") {
		return refuseFlags(f.FlagSet, "needs --slo, as in --slo ttft=500ms,tpot=50ms", "search", "slo-percent")
	}
	if f.config.SLO, err = bench.ParseSLO(f.slo, f.sloPercent); err != nil {
		return fmt.Errorf("--slo: %w", err)
	}
	if slo := f.config.SLO; f.config.Route == client.Embeddings && slo.TTFT+slo.TPOT+slo.ITL > 0 {
		return errors.New("--slo: embeddings are not streamed, so only their latency can be limited")
	}
	return nil
}
