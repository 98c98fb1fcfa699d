package main

import (
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"
	"time"
	"unicode/utf16"

	"github.com/spf13/pflag"

	"github.com/lockstep/lockstep/cmd/lockstep/internal/respell"
	"github.com/lockstep/lockstep/coordinator"
)

func parseServe(args ...string) (cfg coordinator.Config, notes []string, err error) {
	var f serveFlags
	flags := pflag.NewFlagSet("serve", pflag.ContinueOnError)
	f.add(flags)
	line, err := respell.Serve(args, nil, flags)
	err = errors.Join(err, f.translate(flags, line.Models))
	return f.Config, line.Notes, err
}

type fields map[string]any

func expectFields(t *testing.T, line string, want fields) {
	t.Helper()
	cfg, _, err := parseServe(strings.Fields(line)...)
	for field, value := range want {
		if got := reflect.ValueOf(cfg).FieldByName(field).Interface(); err != nil || !reflect.DeepEqual(got, value) {
			t.Errorf("%s: %s is %v (%v), want %v", line, field, got, err, value)
		}
	}
}

func expectRefusal(t *testing.T, line, want string) {
	t.Helper()
	if _, _, err := parseServe(strings.Fields(line)...); err == nil || !regexp.MustCompile(want).MatchString(err.Error()) {
		t.Errorf("%s: got %v, want %s", line, err, want)
	}
}

func writeFile(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "serve.yaml")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestServeReadsVLLMsSpellings(t *testing.T) {
	for line, want := range map[string]fields{
		"m -tp 2 -pp=3 --data_parallel_size 4":          {"Model": "m", "TensorParallel": 2, "PipelineParallel": 3, "DataParallel": 4},
		"--model m --max-model-len 64k":                 {"Model": "m", "MaxModelLen": 64000},
		"m --max-model-len 1.5K --port 9 --host ::1":    {"MaxModelLen": 1536, "Listen": "[::1]:9"},
		"m --max-model-len 25.6k --tensor-parallel 2":   {"MaxModelLen": 25600, "TensorParallel": 2},
		"m --max-model-len -1 --local-workers 0":        {"MaxModelLen": 0, "LocalWorkers": -1},
		"m --served-model-name a b --api-key k l,m":     {"ServedNames": []string{"a", "b"}, "APIKeys": []string{"k", "l,m"}},
		"--served-model-name a b m":                     {"Model": "m", "ServedNames": []string{"a", "b"}},
		"--enforce-eager --no-enable-lora m --seed 0":   {"Model": "m", "Seed": new(int64(0))},
		"m --stall-timeout 1.5 --max-queue-wait 2m":     {"StallTimeout": 1500 * time.Millisecond, "MaxQueueWait": 2 * time.Minute},
		`m --allowed-origins ["a","b"] -ts 3,1`:         {"AllowedOrigins": []string{"a", "b"}, "TensorSplit": []float64{3, 1}},
		"m --enable-prefix-caching=false":               {"DisablePrefixCache": true},
		"m --no_enable_prefix_caching":                  {"DisablePrefixCache": true},
		"m --num-gpu-blocks-override 3 -O3 -cc.mode=3":  {"KVTokens": 48, "Seed": (*int64)(nil)},
		"m --kv-store memory:// --kv-store file:///a,b": {"StoreURLs": []string{"memory://", "file:///a,b"}},

		`m -sc {"method":"none"} -sc {"model":"d"} -sc.max_model_len 2k`:      {"Speculation": `{"max_model_len":2000,"model":"d"}`},
		"m --speculative_config.enable_suffix_decoding=True --spec-model 7":   {"Speculation": `{"enable_suffix_decoding":true,"model":"7"}`},
		`m --rope-scaling {"factor":4} --hf-overrides.rope_scaling.type yarn`: {"ModelOverrides": `{"rope_scaling":{"factor":4,"type":"yarn"}}`},
		"m --default-chat-template-kwargs.a+ x,1":                             {"ChatTemplateKwargs": `{"a":["x",1]}`},
	} {
		expectFields(t, line, want)
	}
}

func TestServeReadsLlamaServersSpellings(t *testing.T) {
	for line, want := range map[string]fields{
		"-m m -c 4096 -np 2 -t 3 -a a,b -ngl -1":                          {"Model": "m", "KVTokens": 4096, "MaxSequences": 2, "Threads": 3, "ServedNames": []string{"a", "b"}},
		"-m m -c 0 -np -1 -t -1":                                          {"KVTokens": 0, "MaxSequences": 256, "Threads": 0},
		"-fa m -b 4096 -ub 1024":                                          {"Model": "m", "MaxStepTokens": 1024},
		"-fa off m -ub 1024 -b 64":                                        {"Model": "m", "MaxStepTokens": 64},
		"-hf o/r -cram 2":                                                 {"Model": "o/r:latest", "PrefixCacheBytes": int64(2 << 20)},
		"-hf o/r:Q8_0 --cache-ram 0":                                      {"Model": "o/r:Q8_0", "PrefixCacheBytes": int64(1)},
		"-hff a.gguf -hfr o/r --api-key k,l":                              {"Model": "o/r:a.gguf", "APIKeys": []string{"k", "l"}},
		"m --temp .6 --top_k 20 -n -2 --seed 7":                           {"GenerationOverrides": `{"max_tokens":-1,"seed":7,"temperature":0.6,"top_k":20}`, "Seed": (*int64)(nil)},
		"m -s 9007199254740993 --ignore-eos":                              {"GenerationOverrides": `{"ignore_eos":true,"seed":9007199254740993}`},
		"m -md d.gguf --draft-max 8":                                      {"Speculation": `{"model":"d.gguf","num_speculative_tokens":8}`},
		"m --spec-type none --no-cache-prompt":                            {"Speculation": `{"method":"none"}`, "DisablePrefixCache": true},
		"m -ts 1,2 -sm row":                                               {"TensorParallel": 2, "LocalWorkers": 1},
		"m -rea off --reasoning-format none":                              {"ChatTemplateKwargs": `{"enable_thinking":false}`, "ReasoningParser": "none"},
		"m --reasoning-budget 100":                                        {"ThinkingBudget": 100},
		"m --rope-scaling yarn --rope-scale 4":                            {"ModelOverrides": `{"rope_scaling":{"factor":4,"rope_type":"yarn"}}`},
		"m --rope-freq-scale 0.5 --mirostat 0.0":                          {"ModelOverrides": `{"rope_scaling":{"factor":2}}`},
		"m --api-key-file " + writeFile(t, "\ufeff# ours\r\nk \r\n\r\nl"): {"APIKeys": []string{"k", "l"}},
	} {
		expectFields(t, line, want)
	}
}

func TestServeNamesABadValue(t *testing.T) {
	for line, want := range map[string]string{
		"m -tp 0": "--tensor-parallel-size", "m --max-num-seqs 1.5": "whole number", "m --threads k": "whole number",
		"m --stall-timeout soon": "such as 2s", "a b": "one model", "m --load-format pt": "safetensors", "m --log-level loud": "debug",
		"m --port --jinja": "--port needs a value", "m --nope": "unknown flag: --nope", "m --max-num 1": "could be --max-num-batched-tokens or",
		"m -sc none": "-sc .*JSON object", "m --port.a 1": "no dotted keys", "m --api-key=": "empty", "m -hff a.gguf": "needs --hf-repo",
		"m --lora a.gguf":           "--lora .*merge",
		"m --reasoning-budget lots": "whole number", "m --api-key-file " + writeFile(t, "\n"): "holds no key",

		"m --rpc a:1 --rpc b:2": "a:1 and b:2.*lockstep worker --nats.*--nats-listen.*--tensor-split 1,1,1",
	} {
		expectRefusal(t, line, want)
	}
}

func TestEveryForeignFlagDoesWhatItsTableSays(t *testing.T) {
	plain, _, _ := parseServe("m")
	seen := map[string]bool{}
	for _, table := range respell.Tables() {
		for _, rule := range table.Rules {
			for _, spelling := range rule.Spellings {
				if seen[spelling] {
					t.Errorf("%s has two rules", spelling)
				}
				seen[spelling] = true
				if rule.Value != "" {
					spelling += "=7"
				}
				cfg, notes, err := parseServe("m", spelling)
				unchanged := err == nil && reflect.DeepEqual(cfg, plain)
				if !map[respell.Fate]bool{
					respell.Honoured: !unchanged || rule.Value == "", // 7 may be a bad value, and a switch may give the default
					respell.NoEffect: unchanged && len(notes) == 1,
					respell.Refused:  err != nil && strings.Contains(err.Error(), "is not supported: "),
				}[rule.Fate] || err != nil && strings.Contains(err.Error(), "unknown flag") {
					t.Errorf("%s (%s): notes %q, error %v", spelling, fateNames[rule.Fate], notes, err)
				}
			}
		}
	}
}

const configFile = `# a deployment
model: m
port: 9
max_model_len: 64k
served-model-name: [a, b]
tensor-split: [3, 1]
enable-prefix-caching: false
enforce-eager: true
trust-remote-code: false
hf-token:
temp: 0.5
speculative-config:
  model: d
  num_speculative_tokens: 3
`

func TestCommandLineWinsOverTheConfigFile(t *testing.T) {
	config := "--config " + writeFile(t, configFile)
	for line, want := range map[string]fields{
		config: {
			"Model": "m", "Listen": "127.0.0.1:9", "MaxModelLen": 64000, "ServedNames": []string{"a", "b"}, "TensorSplit": []float64{3, 1},
			"DisablePrefixCache": true, "Speculation": `{"model":"d","num_speculative_tokens":3}`,
		},
		"n --port 8 -ts 1,1 " + config:                       {"Model": "n", "Listen": "127.0.0.1:8", "TensorSplit": []float64{1, 1}},
		config + " --alias c --enable-prefix-caching":        {"ServedNames": []string{"c"}, "DisablePrefixCache": false},
		config + ` -sc {"method":"none"}`:                    {"Speculation": `{"method":"none"}`},
		config + " -sc.model e":                              {"Speculation": `{"model":"e","num_speculative_tokens":3}`},
		config + ` --override-generation-config {"top_k":3}`: {"GenerationOverrides": `{"temperature":0.5,"top_k":3}`},
	} {
		expectFields(t, line, want)
	}
	config = "m --config " + writeFile(t, "ignore-eos: true\nmax-num-seqs: 7\n")
	expectFields(t, config, fields{"GenerationOverrides": `{"ignore_eos":true}`, "MaxSequences": 7})
	plain, _, _ := parseServe("m")
	expectFields(t, config+" --no-ignore-eos -np -1", fields{"GenerationOverrides": "", "MaxSequences": plain.MaxSequences})
}

func TestConfigFileIsReadAsEditorsSaveIt(t *testing.T) {
	wide := []byte{0xff, 0xfe}
	for _, unit := range utf16.Encode([]rune(configFile)) {
		wide = append(wide, byte(unit), byte(unit>>8))
	}
	for _, text := range []string{"\ufeff" + strings.ReplaceAll(configFile, "\n", "\r\n"), string(wide), "---\n" + configFile + "---\n", `{"model": "m", "port": 9}`} {
		expectFields(t, "--config "+writeFile(t, text), fields{"Model": "m", "Listen": "127.0.0.1:9"})
	}
	for text, want := range map[string]string{
		"port: 9\nprot: 8": `yaml:2: unknown flag: --prot`, "port: [1, 2]": `yaml:1: --port takes one value`, "port 9": `yaml:1 is not a flag and its value`,
		"a: b\n\tc: d": `not valid YAML \(line 2`, "enforce-eager: maybe": `true or false`, "\nrpc: a:1": `yaml:2: --rpc .*lockstep worker`,
	} {
		expectRefusal(t, "m --config "+writeFile(t, text), want)
	}
}

func TestCompletionOffersWhatFits(t *testing.T) {
	cache := t.TempDir()
	t.Setenv("HF_HUB_CACHE", cache)
	if err := os.Mkdir(filepath.Join(cache, "models--owner--name"), 0o700); err != nil {
		t.Fatal(err)
	}
	// After the colon comes what the shell is to do: 0 is any file, 4 none, 8 those with these extensions, 16 folders.
	for line, want := range map[string]string{
		"serve m -tp 2 --quantization q8": "q8_0", "serve ow": "owner/name\n:4", "serve ./": "gguf\n:8", "worker --model ow": "owner/name",
		"serve --config x": "yaml\nyml\n:8", "serve --port 8": ":4", "serve --stall-dir x": ":16", "bench --html x": ":0", "cache stats r": "redis://",
	} {
		var out strings.Builder
		root := newRootCommand(&serveFlags{})
		root.SetOut(&out)
		root.SetErr(new(strings.Builder))
		root.SetArgs(strings.Fields("__complete " + line))
		if err := root.Execute(); err != nil || !strings.Contains(out.String(), want) {
			t.Errorf("%s: %q (%v), want %q", line, out.String(), err, want)
		}
	}
}

func TestK5K6FlagsOfTheProtocolsInEachSpelling(t *testing.T) {
	for line, want := range map[string]fields{
		"m --reasoning-format deepseek":                            {"ReasoningContent": true, "ReasoningParser": ""},
		"m --sse-ping-interval 1":                                  {"SSEKeepAliveInterval": time.Second},
		"m --sse-ping-interval -1":                                 {"SSEKeepAliveInterval": time.Duration(0)},
		"m --sse-keep-alive-interval 15":                           {"SSEKeepAliveInterval": 15 * time.Second},
		"m --responses-store file:///a --responses-store-bytes 2G": {"ResponsesStore": "file:///a", "ResponsesStoreBytes": int64(2 << 30)},
	} {
		expectFields(t, line, want)
	}
}
