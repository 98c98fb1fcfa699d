package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/lockstep/lockstep/cmd/lockstep/internal/bench"
	"github.com/lockstep/lockstep/cmd/lockstep/internal/bench/report"
	"github.com/lockstep/lockstep/cmd/lockstep/internal/bench/workload"
	"github.com/lockstep/lockstep/cmd/lockstep/internal/client"
	"github.com/lockstep/lockstep/cmd/lockstep/internal/terminal"
	"github.com/lockstep/lockstep/internal/files/userfile"
)

const maxReportBytes = 4 << 30

// benchFlags holds the flags that need more than copying into the Config.
type benchFlags struct {
	*pflag.FlagSet
	config bench.Config

	urls, keys, models                   []string
	concurrency, requestRate, traceSpeed string
	workload, endpoint, extraBody, slo   string
	inputLen, prefixLen, maxTurns        int
	lengthScale, temperature, sloPercent float64
	ignoreEOS                            bool
	from, json, csv, html                string
}

func newBenchCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "bench",
		Short: "Test an OpenAI-compatible server under rising load",
		Long: `Test an OpenAI-compatible server under rising load: how many clients it holds, where the knee is, and why it stalled.

The exit code is the sum of 2 (requests failed), 4 (stalls), 8 (the SLO was missed) and 16 (--verify found
a changed answer). It is 1 if the test could not run, and 130 after Ctrl-C, which keeps what was measured.`,
		Example: `  lockstep bench --concurrency 1,2,4,...,256 --input-len 32 --output-len 30 --html report.html
  lockstep bench --search --slo ttft=500ms,tpot=50ms
  lockstep bench --url ours=127.0.0.1:8000 --url peer=127.0.0.1:8080 --rounds 3`,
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
	f.StringArrayVar(&f.urls, "url", []string{"http://127.0.0.1:8000"}, "server to test, as `[NAME=]URL`; repeat it to compare servers")
	f.StringArrayVar(&f.keys, "api-key", nil, "bearer `KEY`, once for all servers or once for each (default $LOCKSTEP_API_KEY)")
	f.StringArrayVar(&f.models, "model", nil, "model `NAME`, once for all servers or once for each (default the first listed)")

	f.StringVar(&f.concurrency, "concurrency", "1,2,4,...,64", "closed loop: the `LIST` of client counts")
	f.StringVar(&f.requestRate, "request-rate", "", "open loop: the `LIST` of Poisson arrival rates, per second")
	f.StringVar(&f.traceSpeed, "trace-speed", "1", "replay a trace at each speed in the `LIST`; 2 is twice as fast")
	f.IntVar(&c.Requests, "requests", 0, "requests or conversations per level (default 4 per client or 10 s of arrivals, at least 16)")
	f.DurationVar(&c.Duration, "duration", 0, "send for this long at each level")
	f.IntVar(&c.Rounds, "rounds", 1, "measure each level this many times, and report medians")
	f.IntVar(&c.Warmup, "warmup", 4, "unmeasured requests before the first level")
	f.Uint64Var(&c.Seed, "seed", 0, "seed of prompts and arrivals (default random, so that a second run meets no cache)")

	f.IntVar(&f.inputLen, "input-len", 32, "tokens in a synthetic prompt")
	f.IntVar(&f.prefixLen, "prefix-len", 0, "how many of those tokens all prompts share")
	f.IntVar(&c.OutputLen, "output-len", 0, "tokens in an answer (default 30; with --workload the file's, or 256)")
	f.StringVar(&f.workload, "workload", "", "`FILE` of prompts or messages (JSONL), ShareGPT JSON or a Mooncake trace")
	f.IntVar(&f.maxTurns, "max-turns", 0, "send at most this many turns of a conversation")
	f.Float64Var(&f.lengthScale, "length-scale", 1, "multiply a trace's lengths by this")
	f.BoolVar(&c.Repeat, "repeat-prompts", false, "send the same prompts at every level, and start a file over at its end")
	f.StringVar(&f.endpoint, "endpoint", "", "completions or chat (default chat for a file of messages, else completions)")
	f.BoolVar(&c.TextPrompts, "text-prompts", false, "send text even to a server that takes token ids")
	f.BoolVar(&f.ignoreEOS, "ignore-eos", false, "generate every token of the limit (default true, but for files of real text)")
	f.Float64Var(&f.temperature, "temperature", 0, "sampling temperature (default the server's)")
	f.StringVar(&f.extraBody, "extra-body", "", "`JSON` object of fields to add to every request")

	f.StringVar(&f.slo, "slo", "", "`LIMITS` on a request, of ttft, tpot, itl and latency, as in ttft=500ms,tpot=50ms")
	f.Float64Var(&f.sloPercent, "slo-percent", 99, "a level meets the SLO if this percentage of its requests do")
	f.BoolVar(&c.Search, "search", false, "find the highest load that meets --slo, between the lowest and highest listed")
	f.IntVar(&c.Verify, "verify", 0, "after each level, send this many of its seeded requests again alone, and compare")
	f.Lookup("verify").NoOptDefVal = "8"
	f.BoolVar(&c.NoKeepAlive, "no-keep-alive", false, "open a connection for each request, for a server that closes them without notice")
	f.DurationVar(&c.StallTimeout, "stall-timeout", 15*time.Second, "a stream that falls silent for this long has stalled")
	f.DurationVar(&c.QueueTimeout, "queue-timeout", 2*time.Minute, "give up on a request with no first token after this long")

	f.StringVar(&f.json, "json", "", "write the report to `FILE` as JSON; - is standard output")
	f.StringVar(&f.csv, "csv", "", "write the report to `FILE` as CSV")
	f.StringVar(&f.html, "html", "", "write the report to `FILE` as one page of plots")
	f.StringVar(&f.from, "from", "", "send nothing, and show the report in this JSON `FILE`")
}

func (f *benchFlags) run(cmd *cobra.Command) error {
	outputs, err := f.outputs()
	if err != nil {
		return err
	}
	result, err := f.obtainReport(cmd)
	if err != nil {
		return err
	}
	table := cmd.OutOrStdout()
	if slices.ContainsFunc(outputs, func(o benchOutput) bool { return o.path == "-" }) {
		table = cmd.ErrOrStderr()
	}
	// Files come first, and one that fails costs no other: a closed pipe must not lose an hour's measurements.
	for _, output := range outputs {
		err = cmp.Or(err, output.save(result, cmd.OutOrStdout()))
	}
	return cmp.Or(err, result.WriteTable(table), result.Err())
}

func (f *benchFlags) obtainReport(cmd *cobra.Command) (*report.Report, error) {
	if f.from == "" {
		for _, step := range []func() error{f.checkRanges, f.readTargets, f.readWorkload, f.readFields, f.readLoads, f.readSLO} {
			if err := step(); err != nil {
				return nil, err
			}
		}
		if !f.Changed("seed") {
			f.config.Seed = uint64(rand.Int32())
		}
		f.config.Progress, f.config.Live = cmd.ErrOrStderr(), terminal.Is(cmd.ErrOrStderr())
		return bench.Run(cmd.Context(), f.config)
	}
	var err error
	f.Visit(func(flag *pflag.Flag) {
		if !slices.Contains([]string{"from", "json", "csv", "html"}, flag.Name) {
			err = fmt.Errorf("--from sends no requests, so --%s has no effect; leave one out", flag.Name)
		}
	})
	data, readErr := userfile.ReadText(f.from, maxReportBytes)
	if err = cmp.Or(err, readErr); err != nil {
		return nil, err
	}
	result, err := report.Read(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", f.from, err)
	}
	return result, nil
}

func (f *benchFlags) checkRanges() error {
	c := &f.config
	for _, r := range []struct {
		flag             string
		value, low, high float64
	}{
		{"requests", float64(c.Requests), 1, 1e9}, {"rounds", float64(c.Rounds), 1, 1000},
		{"warmup", float64(c.Warmup), 0, 1e5}, {"verify", float64(c.Verify), 0, 1e5},
		{"input-len", float64(f.inputLen), 1, workload.MaxTokens}, {"output-len", float64(c.OutputLen), 1, workload.MaxTokens},
		{"prefix-len", float64(f.prefixLen), 0, float64(f.inputLen - 1)}, {"max-turns", float64(f.maxTurns), 1, 1e6},
		{"length-scale", f.lengthScale, 0.0001, 16}, {"slo-percent", f.sloPercent, 1, 100}, {"temperature", f.temperature, 0, 100},
	} {
		if f.Changed(r.flag) && !(r.value >= r.low && r.value <= r.high) {
			return fmt.Errorf("--%s is %s; it must be from %g to %d", r.flag, f.Lookup(r.flag).Value, r.low, int(r.high))
		}
	}
	for _, flag := range []string{"duration", "stall-timeout", "queue-timeout"} {
		if d, _ := f.GetDuration(flag); f.Changed(flag) && d <= 0 {
			return fmt.Errorf("--%s is %v; it must be above zero", flag, d)
		}
	}
	return nil
}

// refuse is an error if any of the flags was given.
func (f *benchFlags) refuse(reason string, flags ...string) error {
	if i := slices.IndexFunc(flags, f.Changed); i >= 0 {
		return fmt.Errorf("--%s %s", flags[i], reason)
	}
	return nil
}

func (f *benchFlags) readTargets() error {
	for flag, values := range map[string][]string{"api-key": f.keys, "model": f.models} {
		if len(values) > 1 && len(values) != len(f.urls) {
			return fmt.Errorf("--%s is given %d times for %d servers; give it once, or once for each --url", flag, len(values), len(f.urls))
		}
	}
	for i, url := range f.urls {
		target := bench.Target{URL: url, Key: os.Getenv("LOCKSTEP_API_KEY")}
		if name, address, ok := strings.Cut(url, "="); ok && !strings.Contains(name, "://") {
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
	return nil
}

func (f *benchFlags) readWorkload() (err error) {
	c := &f.config
	routes := map[string]string{"": client.Completions, "completions": client.Completions, "chat": client.Chat}
	if c.Route = routes[f.endpoint]; c.Route == "" {
		return fmt.Errorf("--endpoint is %q; it must be completions or chat", f.endpoint)
	}
	if !f.Changed("workload") {
		c.Workload, c.OutputLen = workload.Synthetic{Input: f.inputLen, Prefix: f.prefixLen}, cmp.Or(c.OutputLen, 30)
		return f.refuse("needs --workload", "max-turns", "length-scale", "trace-speed")
	}
	if err := f.refuse("is for synthetic prompts; leave it out with --workload", "input-len", "prefix-len"); err != nil {
		return err
	}
	if c.Workload, err = workload.Load(f.workload); err != nil {
		return err
	}
	switch file := c.Workload.(type) {
	case *workload.Trace:
		file.LengthScale = f.lengthScale
		return f.refuse("is for conversations, and this workload is a trace", "max-turns")
	case *workload.Dataset:
		file.MaxTurns = f.maxTurns
		if file.HasMessages() && f.endpoint == "completions" {
			return errors.New("the workload has messages, which need --endpoint chat")
		} else if file.HasMessages() {
			c.Route = client.Chat
		}
	}
	return f.refuse("is for a Mooncake trace, and this workload is text", "length-scale", "trace-speed")
}

func (f *benchFlags) readFields() error {
	fields := map[string]any{}
	if f.Changed("extra-body") {
		decoder := json.NewDecoder(strings.NewReader(f.extraBody))
		decoder.UseNumber()
		if !json.Valid([]byte(f.extraBody)) || decoder.Decode(&fields) != nil || fields == nil {
			return errors.New(`--extra-body must be a JSON object, as in '{"top_k": 40}'`)
		}
	}
	own := []string{"model", "prompt", "messages", "max_tokens", "max_completion_tokens", "n", "stream", "stream_options"}
	if f.config.Verify > 0 {
		own = append(own, "seed", "return_token_ids")
	}
	for _, name := range own {
		if _, ok := fields[name]; ok {
			return fmt.Errorf("--extra-body cannot set %q, which the tester decides", name)
		}
	}
	// Past its end a real answer loops, which would flatter speculation.
	if _, realText := f.config.Workload.(*workload.Dataset); f.ignoreEOS || !f.Changed("ignore-eos") && !realText && fields["ignore_eos"] == nil {
		fields["ignore_eos"] = true
	}
	if f.Changed("temperature") {
		fields["temperature"] = f.temperature
	}
	f.config.Fields = fields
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
	} else if _, traced := c.Workload.(*workload.Trace); traced {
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
	return nil
}

func (f *benchFlags) readSLO() (err error) {
	if !f.Changed("slo") {
		return f.refuse("needs --slo, as in --slo ttft=500ms,tpot=50ms", "search", "slo-percent")
	}
	if f.config.SLO, err = bench.ParseSLO(f.slo, f.sloPercent); err != nil {
		return fmt.Errorf("--slo: %w", err)
	}
	return nil
}

type benchOutput struct {
	flag, path string
	write      func(*report.Report, io.Writer) error
}

// outputs makes sure that each file can be written before the sweep rather than after it, and changes none.
func (f *benchFlags) outputs() ([]benchOutput, error) {
	outputs := slices.DeleteFunc([]benchOutput{
		{"json", f.json, (*report.Report).WriteJSON}, {"csv", f.csv, (*report.Report).WriteCSV}, {"html", f.html, (*report.Report).WriteHTML},
	}, func(o benchOutput) bool { return o.path == "" })
	taken := []string{f.workload, f.from}
	for _, output := range outputs {
		if slices.ContainsFunc(taken, func(path string) bool { return path == output.path || isSameFile(path, output.path) }) {
			return nil, fmt.Errorf("--%s %s: another flag names that file; choose another", output.flag, output.path)
		}
		taken = append(taken, output.path)
		if info, err := os.Stat(output.path); output.path == "-" || err == nil && info.Mode()&os.ModeNamedPipe != 0 {
			continue
		}
		_, missing := os.Lstat(output.path)
		file, err := os.OpenFile(output.path, os.O_WRONLY|os.O_CREATE, 0o666)
		if err != nil {
			return nil, fmt.Errorf("--%s: %w", output.flag, err)
		}
		file.Close()
		if missing != nil {
			os.Remove(output.path)
		}
	}
	return outputs, nil
}

func isSameFile(a, b string) bool {
	infoA, errA := os.Stat(a)
	infoB, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(infoA, infoB)
}

func (o benchOutput) save(result *report.Report, stdout io.Writer) error {
	if o.path == "-" {
		return o.write(result, stdout)
	}
	var content bytes.Buffer
	if err := o.write(result, &content); err != nil {
		return err
	}
	return os.WriteFile(o.path, content.Bytes(), 0o666)
}
