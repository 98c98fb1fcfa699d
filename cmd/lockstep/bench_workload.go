package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/lockstep/lockstep/cmd/lockstep/internal/bench"
	"github.com/lockstep/lockstep/cmd/lockstep/internal/bench/workload"
	"github.com/lockstep/lockstep/cmd/lockstep/internal/client"
)

// workloadFlags say what the load tester's requests hold.
type workloadFlags struct {
	flags  *pflag.FlagSet
	config *bench.Config

	synthetic                workload.Synthetic
	inputLen, outputLen, mix string
	path, timeUnit           string
	options                  workload.Options
	endpoint, extraBody      string
	temperature              float64
	ignoreEOS                bool
}

var endpoints = map[string]string{
	"completions": client.Completions, "chat": client.Chat, "messages": client.Messages, "responses": client.Responses, "embeddings": client.Embeddings,
}

func (w *workloadFlags) declare(f *pflag.FlagSet, c *bench.Config) {
	w.flags, w.config = f, c
	f.StringVar(&w.inputLen, "input-len", "32", "`TOKENS` in a synthetic prompt: N, MIN-MAX, normal:MEAN,STDDEV, lognormal:MEAN,STDDEV or exponential:MEAN")
	f.StringVar(&w.outputLen, "output-len", "", "`TOKENS` in an answer, written in the same way (default 30; with --workload the file's, or 256)")
	f.StringVar(&w.mix, "length-mix", "", "a `MIX` of both lengths with weights, as in '256,128:40;1024,32:60'")
	f.IntVar(&w.synthetic.Prefix, "prefix-len", 0, "how many of a prompt's tokens are shared")
	f.IntVar(&w.synthetic.Prefixes, "prefixes", 1, "how many different shared beginnings there are")
	f.IntVar(&w.synthetic.Turns, "turns", 1, "messages in a synthetic conversation")
	f.DurationVar(&w.synthetic.TurnDelay, "turn-delay", 0, "pause before each later message")
	f.IntVar(&w.synthetic.Batch, "batch-size", 0, "synthetic inputs in a request for embeddings (default 1)")

	f.StringVar(&w.path, "workload", "", "`FILE` of prompts, conversations or a trace, as JSON, JSON lines, CSV or text")
	f.IntVar(&w.options.MaxTurns, "max-turns", 0, "send at most this many turns of a conversation")
	f.Float64Var(&w.options.LengthScale, "length-scale", 1, "multiply a trace's lengths by this")
	f.IntVar(&w.options.BlockSize, "block-size", 0, "tokens for each of a trace's hash_ids (default the power of two that fits)")
	f.StringVar(&w.timeUnit, "time-unit", "", "`UNIT` of a trace's timestamps: s, ms, us or ns (default the format's own, or ms)")
	f.StringSliceVar(&w.options.IgnoredKeys, "ignore-keys", nil, "`KEYS` of the file's records to leave out")
	f.BoolVar(&c.Repeat, "repeat-prompts", false, "send the same prompts at every level, and start a file over at its end")

	f.StringVar(&w.endpoint, "endpoint", "", "completions, chat, messages, responses or embeddings (default the route in --url, chat for messages, else completions)")
	f.BoolVar(&c.TextPrompts, "text-prompts", false, "send text even to a server that takes token ids")
	f.BoolVar(&w.ignoreEOS, "ignore-eos", false, "generate every token of the limit (default true, but for files of real text)")
	f.Float64Var(&w.temperature, "temperature", 0, "sampling temperature (default the server's)")
	f.StringVar(&w.extraBody, "extra-body", "", "`JSON` object of fields to add to every request")
}

// read needs the Config's targets.
func (w *workloadFlags) read() (err error) {
	c := w.config
	if c.Route, err = w.route(); err != nil {
		return err
	}
	if c.Route == client.Embeddings {
		err = refuseFlags(w.flags, "has no meaning for embeddings", "output-len", "length-mix", "turns", "ignore-eos", "temperature")
	} else {
		err = refuseFlags(w.flags, "needs --endpoint embeddings", "batch-size")
	}
	if err != nil {
		return err
	}
	if w.flags.Changed("output-len") {
		if c.OutputLen, err = workload.ParseLength(w.outputLen); err != nil {
			return fmt.Errorf("--output-len is %s; %w", w.outputLen, err)
		}
	}
	if w.flags.Changed("workload") {
		err = w.readFile()
	} else {
		err = w.readSynthetic()
	}
	if err != nil {
		return err
	}
	return w.readFields()
}

// route is empty if neither --endpoint nor an address names one.
func (w *workloadFlags) route() (route string, err error) {
	if w.endpoint != "" {
		if endpoints[w.endpoint] == "" {
			return "", fmt.Errorf("--endpoint is %q; it must be completions, chat, messages, responses or embeddings", w.endpoint)
		}
		return endpoints[w.endpoint], nil
	}
	for _, target := range w.config.Targets {
		own := client.RouteIn(target.URL)
		if route = cmp.Or(route, own); own != "" && own != route {
			return "", errors.New("the addresses end in different routes; choose one with --endpoint")
		}
	}
	return route, nil
}

func (w *workloadFlags) readSynthetic() (err error) {
	c, s := w.config, &w.synthetic
	if s.Input, err = workload.ParseLength(w.inputLen); err != nil {
		return fmt.Errorf("--input-len is %s; %w", w.inputLen, err)
	}
	shortest := s.Input.Typical()
	if w.flags.Changed("length-mix") {
		if s.Mix, err = workload.ParseMix(w.mix); err != nil {
			return fmt.Errorf("--length-mix: %w", err)
		}
		shortest = workload.MaxTokens
		for _, shape := range s.Mix {
			shortest = min(shortest, shape.Input.Typical())
		}
		err = refuseFlags(w.flags, "and --length-mix both set a length; give one", "input-len", "output-len")
	} else if c.Route != client.Embeddings {
		c.OutputLen = cmp.Or(c.OutputLen, workload.Exactly(30))
	}
	if s.Turns > 1 {
		c.Route = cmp.Or(c.Route, client.Chat)
	}
	c.Workload, c.Route = *s, cmp.Or(c.Route, client.Completions)
	switch {
	case err != nil:
		return err
	case s.Prefix < 0 || s.Prefix >= shortest:
		return fmt.Errorf("--prefix-len is %d; it must be from 0 to %d", s.Prefix, shortest-1)
	case s.Prefixes > 1 && s.Prefix == 0:
		return errors.New("--prefixes needs --prefix-len")
	case s.TurnDelay > 0 && s.Turns == 1:
		return errors.New("--turn-delay needs --turns 2 or more")
	case s.Turns > 1 && !bench.TakesMessages(c.Route):
		return errors.New("--turns needs --endpoint chat, messages or responses")
	}
	return refuseFlags(w.flags, "needs --workload", "max-turns", "length-scale", "trace-speed", "block-size", "time-unit", "ignore-keys")
}

func (w *workloadFlags) readFile() error {
	err := refuseFlags(w.flags, "is for synthetic prompts; leave it out with --workload",
		"input-len", "length-mix", "prefix-len", "prefixes", "turns", "turn-delay", "batch-size")
	if err != nil {
		return err
	}
	units := map[string]time.Duration{"s": time.Second, "ms": time.Millisecond, "us": time.Microsecond, "ns": time.Nanosecond}
	if w.options.TimeUnit = units[w.timeUnit]; w.options.TimeUnit == 0 && w.flags.Changed("time-unit") {
		return fmt.Errorf("--time-unit is %q; it must be s, ms, us or ns", w.timeUnit)
	}
	file, err := workload.Load(w.path, w.options)
	if err != nil {
		return err
	}
	c := w.config
	// An address that ends in /completions has always served for messages too.
	if file.HasMessages && w.endpoint == "" && (c.Route == "" || c.Route == client.Completions) {
		c.Route = client.Chat
	}
	c.Workload, c.Route = file, cmp.Or(c.Route, client.Completions)
	switch {
	case !file.IsTimed && (w.flags.Changed("trace-speed") || w.flags.Changed("time-unit")):
		return refuseFlags(w.flags, "is for a trace, and this workload has no timestamps", "trace-speed", "time-unit")
	case !file.IsTimed && !file.HasLengths && w.flags.Changed("length-scale"):
		return errors.New("--length-scale is for a trace, and this workload is text")
	case !file.HasBlocks && w.flags.Changed("block-size"):
		return errors.New("--block-size is for a trace with hash_ids, and this workload has none")
	}
	return bench.CheckRoute(file, c.Route)
}

func (w *workloadFlags) readFields() error {
	c, fields := w.config, map[string]any{}
	if w.flags.Changed("extra-body") {
		decoder := json.NewDecoder(strings.NewReader(w.extraBody))
		decoder.UseNumber()
		if !json.Valid([]byte(w.extraBody)) || decoder.Decode(&fields) != nil || fields == nil {
			return errors.New(`--extra-body must be a JSON object, as in '{"top_k": 40}'`)
		}
	}
	own := strings.Fields("model prompt messages input max_tokens max_completion_tokens max_output_tokens n stream stream_options")
	if c.Verify > 0 {
		own = append(own, "seed", "return_token_ids")
	}
	for _, name := range own {
		if _, ok := fields[name]; ok {
			return fmt.Errorf("--extra-body cannot set %q, which the tester decides", name)
		}
	}
	// Past its end a real answer loops, which would flatter speculation. A trace gives the lengths that its answers had.
	file, isFile := c.Workload.(*workload.File)
	if w.ignoreEOS {
		fields["ignore_eos"] = true
	} else if !w.flags.Changed("ignore-eos") && c.Route != client.Embeddings && (!isFile || file.HasLengths || file.IsTimed) {
		c.Defaults = map[string]any{"ignore_eos": true}
	}
	if w.flags.Changed("temperature") {
		fields["temperature"] = w.temperature
	}
	c.Fields = fields
	return nil
}
