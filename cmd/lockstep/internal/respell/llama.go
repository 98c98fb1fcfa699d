package respell

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/lockstep/lockstep/internal/files/userfile"
)

func llamaRules() [][]Rule { return slices.Concat(llamaHonoured(), llamaMoot(), llamaRefused()) }

func llamaHonoured() [][]Rule {
	return [][]Rule{
		custom("-hf -hfr --hf-repo REPO", "MODEL, as `owner/name` or `owner/name:QUANT`", func(t *translation, repo string) error {
			return t.set("model", hubGGUF(repo, t.given("hf-file")))
		}),
		custom("-hff --hf-file FILE", "the file in that repository", needs("hf-repo")),
		same("-hft TOKEN", "hf-token"),
		custom("-a --alias NAMES", "`--served-model-name`, with commas", func(t *translation, names string) error {
			return t.setEach("served-model-name", strings.Split(names, ","))
		}),
		custom("-c --ctx-size N", "tokens of KV that running requests share; one may use them all, up to the model's context; 0 is the default",
			func(t *translation, tokens string) error { return t.set("ctx-size", tokens) }),
		custom("-ctk --cache-type-k TYPE", "q8_0 keeps keys in the int8 of `--kv-cache-dtype`; f16 and bf16 are float16", cacheType("cache-type-k")),
		custom("-ctv --cache-type-v TYPE", "the same for values", cacheType("cache-type-v")),
		same("-cram N", "cache-ram"),
		same("-ctxcp --swa-checkpoints N", "ctx-checkpoints"),
		same("-ngl --n-gpu-layers --gpu-layers N", "n-gpu-layers"),
		same("-np --parallel N", "max-num-seqs", "-1", "0"),
		custom("-b --batch-size N, -ub --ubatch-size N", "`--max-num-batched-tokens`: the lower of the two", stepTokens),
		same("-t N", "threads"),
		custom("-sm --split-mode MODE", "with `--tensor-split`, layer makes pipeline stages, and row or tensor makes tensor-parallel ranks", splitMode),
		fixed("--no-cache-prompt", "enable-prefix-caching", "false"),
		fixed("--cache-prompt", "enable-prefix-caching", "true"),

		same("--temp --temperature N", sampling+"temperature"),
		same("--top-k N", sampling+"top_k"),
		same("--top-p N", sampling+"top_p"),
		same("--min-p N", sampling+"min_p"),
		same("--presence-penalty N", sampling+"presence_penalty"),
		same("--frequency-penalty N", sampling+"frequency_penalty"),
		custom("--repeat-penalty N", "`--"+sampling+"repetition_penalty`, which counts the whole context", repeatPenalty),
		custom("-s N", "the seed of each request that has none", seed),
		custom("-n --n-predict --predict N", "`--"+sampling+"max_tokens`; -1 or -2 fills the context", func(t *translation, n string) error {
			return t.set(sampling+"max_tokens", cmp.Or(map[string]string{"-2": "-1"}[n], n))
		}),
		fixed("--ignore-eos", sampling+"ignore_eos", "true"),
		fixed("-sp --special", sampling+"skip_special_tokens", "false"),

		same("--chat-template-file FILE", "chat-template"),
		same("--chat-template-kwargs JSON", "default-chat-template-kwargs"),
		choice("-rea --reasoning [on|off|auto]", kwargs+"enable_thinking", "", "true", "on", "true", "off", "false", "auto", ""),
		custom("--reasoning-budget N", "`--thinking-token-budget`; 0 switches thinking off, and -1 is the default", reasoningBudget),
		same("--reasoning-effort LEVEL", kwargs+"reasoning_effort", "default"),
		custom("--reasoning-format NAME", "deepseek and auto are `--reasoning-content`; none is `--reasoning-parser none`", reasoningFormat),
		same("--sse-ping-interval N", "sse-keep-alive-interval"),

		custom("-md --model-draft --spec-draft-model MODEL", "`--"+speculation+"model`", func(t *translation, model string) error { return t.setText(speculation+"model", model) }),
		custom("-hfd -hfrd --hf-repo-draft --spec-draft-hf REPO", "the same, from the hub", func(t *translation, repo string) error {
			return t.setText(speculation+"model", hubGGUF(repo, ""))
		}),
		same("--draft --draft-n --draft-max --spec-draft-n-max N", speculation+"num_speculative_tokens"),
		same("-cd --ctx-size-draft N", speculation+"max_model_len", "0"),
		custom("--spec-type TYPES", "none, draft-simple, draft-mtp, and any ngram type, for which suffix decoding stands in", specType),

		same("--rope-freq-base N", overrides+"rope_theta", "0"),
		same("--rope-scale N", overrides+"rope_scaling.factor"),
		custom("--rope-freq-scale N", "the inverse of `--rope-scale`", ropeFrequencyScale),
		same("--yarn-orig-ctx N", overrides+"rope_scaling.original_max_position_embeddings", "0"),
		same("--yarn-beta-fast N", overrides+"rope_scaling.beta_fast", "-1"),
		same("--yarn-beta-slow N", overrides+"rope_scaling.beta_slow", "-1"),

		custom("--api-key-file FILE", "`--api-key`, one a line", apiKeyFile),
		same("--ssl-key-file FILE", "ssl-keyfile"),
		same("--ssl-cert-file FILE", "ssl-certfile"),
		same("--cors-origins LIST", "allowed-origins"),
		fixed("-v --verbose --log-verbose", "log-level", "debug"),
		fixed("--log-disable", "log-level", "error"),
		fixed("--log-jsonl", "log-format", "json"),
	}
}

func llamaMoot() [][]Rule {
	return [][]Rule{
		moot("-mg --main-gpu N, -ot --override-tensor PATTERN, -cmoe --cpu-moe, -ncmoe --n-cpu-moe N, -kvo --kv-offload, -nkvo --no-kv-offload, "+
			"--op-offload, --no-host", "a rank keeps all of its layers and their KV on its one device; see --device and -ngl"),
		moot("-bs --backend-sampling", "sampling is always on the CPU"),
		moot("-ngld --n-gpu-layers-draft --gpu-layers-draft --spec-draft-ngl N, -devd --device-draft --spec-draft-device NAME",
			"a drafter runs on the device of the rank that samples"),
		moot("-fa --flash-attn [on|off|auto|1|0|true|false]", "attention has one kernel, which never holds a whole score matrix"),
		moot("--mmap, --no-mmap, --mlock, -dio --direct-io, -lm --load-mode MODE, --repack, -nr --no-repack", "weights are always read and repacked into the worker's own memory"),
		moot("-kvu --kv-unified, -no-kvu --no-kv-unified, -dt --defrag-thold N", "all requests always share one pool of KV pages"),
		moot("-cms --checkpoint-min-step N", "checkpoints are taken where later prompts are likely to part from this one"),
		moot("--swa-full, --cache-reuse N, --cache-idle-slots, "+
			"-sps --slot-prompt-similarity N", "any cached prefix is always reused, page by page"),
		moot("--slots, --slot-save-path FOLDER", "there are no slots; /debug/status shows the load, and --kv-store file:///DIR keeps KV on disk"),
		moot("-fit --fit [on|off], -fitt --fit-target N, -fitc --fit-ctx N", "KV is always fitted to free memory; see --gpu-memory-utilization"),
		moot("-cb --cont-batching, -nocb --no-cont-batching", "batching is always continuous"),
		moot("--no-context-shift, --keep N", "an answer always ends where the context does"),
		moot("--jinja", "chat templates are always Jinja"),
		moot("--no-prefill-assistant", "a last message of the assistant's is continued only with continue_final_message"),
		moot("--metrics", "/metrics is always served, with vLLM's names"),
		moot("--ui --webui, --no-ui --no-webui", "there is no chat page; / is a status page, and `lockstep chat` talks to a server"),
		moot("--props", "settings cannot be changed while the server runs"),
		moot("-tb --threads-batch N, -td --threads-draft N, -tbd --threads-batch-draft N, --threads-http N", "--threads serves every kind of step"),
		moot("--numa MODE, -C --cpu-mask MASK, -Cr --cpu-range RANGE, --cpu-strict N, --prio N, --prio-batch N, --poll N",
			noPinning),
		moot("--warmup, --no-warmup, --perf, --check-tensors", "there is no such phase"),
		moot("--draft-min --draft-n-min --spec-draft-n-min N, --draft-p-min --spec-draft-p-min N, --draft-p-split N, --spec-default, "+
			"--spec-ngram-size-n --spec-ngram-simple-size-n --spec-ngram-mod-n-match N, --spec-ngram-size-m --spec-ngram-simple-size-m --spec-ngram-mod-n-max N, "+
			"--spec-ngram-mod-n-min N, -ctkd --cache-type-k-draft TYPE, -ctvd --cache-type-v-draft TYPE",
			"speculation is on by default, sizes each draft by its measured gain, and cannot change an answer"),
		moot("-to --timeout N", "an answer may take any time; --max-queue-wait and --stall-timeout bound the waits"),
		moot("--log-file FILE, --log-colors [on|off|auto], --log-prefix, --log-timestamps, -lv --verbosity --log-verbosity N",
			"the log goes to standard error, shaped by --log-level and --log-format"),
		moot("--no-mmproj, --no-mmproj-offload", textOnly),
		moot("--dry-base N, --dry-allowed-length N, --dry-penalty-last-n N, --dry-sequence-breaker TEXT, --xtc-threshold N, --dynatemp-exp N, "+
			"--mirostat-lr N, --mirostat-ent N", "the sampler that it tunes is off"),
	}
}

func llamaRefused() [][]Rule {
	const noSampler = "there is no such sampler"
	return [][]Rule{
		each("--rpc HOST:PORT", Refused, "run `lockstep worker` on that host; the refusal gives the commands", rpc),
		only("--repeat-last-n N", "a penalty always counts the whole context", "-1"),
		only("--dry-multiplier N, --xtc-probability N, --dynatemp-range N, --mirostat N", noSampler, "0"),
		only("--typical --typical-p N", noSampler, "1"),
		only("--top-nsigma --top-n-sigma N, --adaptive-target N", noSampler, "-1"),
		only("--yarn-ext-factor N, --yarn-attn-factor N", "YaRN takes these from its factor", "-1"),
		refused("--samplers LIST, --sampler-seq --sampling-seq LIST", "the order is always penalties, temperature, min_p, top_k, top_p"),
		refused("-l --logit-bias BIAS, -r --reverse-prompt TEXT, --grammar TEXT, --grammar-file FILE, -j --json-schema JSON, -jf --json-schema-file FILE",
			"send logit_bias, stop or response_format with each request"),
		refused("--context-shift", "it drops tokens from a conversation, which changes answers; raise --ctx-size"),
		refused("--no-jinja", "chat templates are always Jinja; give another with --chat-template"),
		refused("--lora FILE, --lora-scaled FILE, --control-vector FILE, --control-vector-scaled FILE", noLoRA),
		refused("-mm --mmproj FILE, -mmu --mmproj-url URL", "models only take text"),
		llamaPoolingRules(),
		refused("--override-kv KEY", "use --hf-overrides for RoPE and the context, and --chat-template for the template"),
		refused("-mu --model-url URL, -dr --docker-repo NAME", "download the file and give its path, or use -hf"),
		refused("--models-dir FOLDER, --models-preset FILE, --models-max N, --sleep-idle-seconds N", "one server keeps one model loaded"),
		refused("--api-prefix PATH, --path FOLDER, --reuse-port", "put a reverse proxy in front"),
	}
}

// choice maps each value, in pairs, to one for the target. An empty one leaves the default.
func choice(flags, target string, pairs ...string) []Rule {
	chosen := map[string]string{}
	var names, meanings []string
	for pair := range slices.Chunk(pairs, 2) {
		if chosen[pair[0]] = pair[1]; pair[0] != "" {
			names, meanings = append(names, pair[0]), append(meanings, pair[0]+" is "+cmp.Or(pair[1], "the default"))
		}
	}
	return custom(flags, "`--"+target+"`: "+strings.Join(meanings, ", "), func(t *translation, value string) error {
		switch to, known := chosen[value]; {
		case !known:
			return fmt.Errorf("%.40s is not supported: use %s", value, strings.Join(names, " or "))
		case to != "":
			return t.set(target, to)
		}
		return nil
	})
}

func reasoningBudget(t *translation, value string) error {
	switch value {
	case "-1":
		return nil
	case "0":
		return t.set(kwargs+"enable_thinking", "false")
	}
	return t.set("thinking-token-budget", value)
}

func needs(other string) func(*translation, string) error {
	return func(t *translation, _ string) error {
		if !t.has(other) {
			return errors.New("needs --" + other)
		}
		return nil
	}
}

func (t *translation) setEach(target string, values []string) error {
	for _, value := range values {
		if err := t.set(target, strings.TrimSpace(value)); err != nil {
			return err
		}
	}
	return nil
}

// hubGGUF names a GGUF file on the hub, even in a repository that has safetensors too.
func hubGGUF(repo, file string) string {
	name, tag, _ := strings.Cut(repo, ":")
	return name + ":" + cmp.Or(file, tag, "latest")
}

func stepTokens(t *translation, value string) error {
	least, ok := Number(value)
	if !ok || least < 1 {
		return fmt.Errorf("is %.40q: use a whole number from 1 up", value)
	}
	other := map[string]string{"batch-size": "ubatch-size", "ubatch-size": "batch-size"}[t.current.name]
	if tokens, ok := Number(t.given(other)); ok && tokens < least {
		value = t.given(other)
	}
	return t.set("max-num-batched-tokens", value)
}

func splitMode(t *translation, mode string) error {
	split := t.given("tensor-split")
	switch {
	case !slices.Contains([]string{"none", "layer", "row", "tensor"}, mode):
		return fmt.Errorf("is %.40q: use layer, row or tensor", mode)
	case split == "":
		t.note("has no effect: there is no --tensor-split")
	case mode == "none":
		return errors.New("none contradicts --tensor-split: leave one out")
	case mode != "layer":
		return errors.Join(t.set("tensor-parallel-size", strconv.Itoa(1+strings.Count(split, ","))), t.set("local-workers", cmp.Or(t.given("local-workers"), "1")))
	}
	return nil
}

func repeatPenalty(t *translation, value string) error {
	if penalty, _ := Number(value); penalty != 1 && !t.has("repeat-last-n") {
		t.note("counts the whole context here, where llama-server counts the last 64 tokens")
	}
	return t.set(sampling+"repetition_penalty", value)
}

func specType(t *translation, types string) error {
	var draft, mtp, ngram bool
	for name := range strings.SplitSeq(types, ",") {
		switch {
		case name == "draft-simple":
			draft = true
		case name == "draft-mtp" || name == "mtp":
			mtp = true
		case strings.HasPrefix(name, "ngram"):
			ngram = true
			t.note("%s is done by suffix decoding", name)
		case name != "none":
			return fmt.Errorf("%.40s is not supported: use none, draft-simple, draft-mtp or an ngram type, or leave it out for suffix decoding", name)
		}
	}
	switch {
	case mtp && draft:
		return errors.New("draft-mtp and draft-simple cannot be used together: choose one")
	case mtp:
		return t.setText(speculation+"method", "mtp")
	case ngram:
		return t.set(speculation+"enable_suffix_decoding", "true")
	case draft:
		return t.setText(speculation+"method", "draft_model")
	}
	return t.setText(speculation+"method", "none")
}

func ropeFrequencyScale(t *translation, value string) error {
	scale, ok := Number(value)
	if !ok || scale <= 0 {
		return fmt.Errorf("is %.40q: use a number above 0", value)
	}
	return t.set(overrides+"rope_scaling.factor", strconv.FormatFloat(1/scale, 'f', -1, 64))
}

func apiKeyFile(t *translation, path string) error {
	keys, err := ReadKeyFile(path)
	if err != nil {
		return err
	}
	return t.setEach("api-key", keys)
}

// ReadKeyFile reads llama-server's file of API keys. An error continues a sentence that names the flag or variable.
func ReadKeyFile(path string) ([]string, error) {
	text, err := userfile.ReadText(path, maxFileBytes)
	if err != nil {
		return nil, fmt.Errorf("cannot be read: %w", err)
	}
	var keys []string
	for line := range strings.FieldsFuncSeq(string(text), func(r rune) bool { return r == '\n' || r == '\r' }) {
		key := strings.TrimSpace(line)
		if key != "" && key[0] != '#' {
			keys = append(keys, key)
		}
	}
	if len(keys) == 0 {
		return nil, fmt.Errorf("%s holds no key, which would leave the server open: write one a line", path)
	}
	return keys, nil
}

// rpc refuses with what to do instead, for all of the line's remote hosts.
func rpc(t *translation, _ string) error {
	var hosts []string
	for _, s := range t.settings {
		if s.name == "rpc" {
			hosts = append(hosts, strings.Split(strings.Join(s.values, ","), ",")...)
		}
	}
	split := cmp.Or(t.given("tensor-split"), "1"+strings.Repeat(",1", len(hosts)))
	return fmt.Errorf("is not supported: workers call the server, not the other way round. In place of the rpc-server at %s, run "+
		"`LOCKSTEP_TOKEN=SECRET lockstep worker --nats nats://THIS_HOST:4222`. Here, set the same LOCKSTEP_TOKEN, and replace --rpc by "+
		"`--nats-listen 0.0.0.0:4222 --tensor-split %s`; the first share is this host's", strings.Join(hosts, " and "), split)
}

func reasoningFormat(t *translation, name string) error {
	switch name {
	case "none":
		return t.set("reasoning-parser", "none")
	case "deepseek", "auto":
		return t.set("reasoning-content", "true")
	}
	return fmt.Errorf("%.40s is not supported: use none, deepseek or auto", name)
}

// cacheType passes on those of llama-server's types for keys or values that have a match here.
func cacheType(target string) func(*translation, string) error {
	return func(t *translation, name string) error {
		if !slices.Contains([]string{"f16", "bf16", "q8_0"}, name) {
			return fmt.Errorf("%.60s is not supported: the KV cache is float16 or int8; use f16 or q8_0", name)
		}
		return t.set(target, name)
	}
}
