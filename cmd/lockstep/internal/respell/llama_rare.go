package respell

import (
	"errors"
	"strconv"
)

// noPinning is why the other servers' settings for cores, priority and NUMA have no effect.
const noPinning = "local ranks are placed on NUMA nodes without it; for more, start the server under taskset, numactl or nice"

// llamaRare has the rest of llama-server's flags, which few command lines have.
func llamaRare() [][]Rule {
	return [][]Rule{
		custom("--reasoning-preserve", "the template's variables that keep the thinking of earlier turns", keepThinking(true)),
		custom("--no-reasoning-preserve", "the same variables, the other way round", keepThinking(false)),
		same("--kv-unified-per-slot N", "max-model-len"),

		moot("-Cb --cpu-mask-batch MASK, -Crb --cpu-range-batch RANGE, --cpu-strict-batch N, --poll-batch N",
			noPinning),
		moot("--spec-draft-threads N, --spec-draft-threads-batch N, -Cd --spec-draft-cpu-mask --cpu-mask-draft MASK, "+
			"-Crd --spec-draft-cpu-range --cpu-range-draft RANGE, --spec-draft-cpu-strict --cpu-strict-draft N, --spec-draft-prio --prio-draft N, "+
			"--spec-draft-poll --poll-draft N, -Cbd --spec-draft-cpu-mask-batch --cpu-mask-batch-draft MASK, "+
			"--spec-draft-cpu-strict-batch --cpu-strict-batch-draft N, --spec-draft-prio-batch --prio-batch-draft N, "+
			"--spec-draft-poll-batch --poll-batch-draft N, -otd --spec-draft-override-tensor --override-tensor-draft PATTERN, "+
			"-cmoed --spec-draft-cpu-moe --cpu-moe-draft, -ncmoed --spec-draft-n-cpu-moe --spec-draft-ncmoe --n-cpu-moe-draft N, "+
			"--spec-draft-n-ubatch N, --spec-draft-backend-sampling", "a drafter runs on the device and the threads of the rank that samples"),
		moot("--spec-draft-type-k TYPE, --spec-draft-type-v TYPE, --spec-draft-p-split N, --spec-draft-sampling NAME, --spec-ngram-min-hits N, "+
			"--spec-ngram-simple-min-hits N, --spec-ngram-map-k-size-n N, --spec-ngram-map-k-size-m N, --spec-ngram-map-k-min-hits N, "+
			"--spec-ngram-map-k4v-size-n N, --spec-ngram-map-k4v-size-m N, --spec-ngram-map-k4v-min-hits N, "+
			"-lcs --lookup-cache-static FILE, -lcd --lookup-cache-dynamic FILE",
			"speculation is on by default, sizes each draft by its measured gain, and cannot change an answer"),
		moot("-lzm --lazy-mode MODE, --moe-cache-mib N, --moe-cache-cpu-share N, -ncffn --n-cpu-ffn N",
			"a rank keeps all of its layers and their KV on its one device; see --device and -ngl"),
		moot("--mmproj-auto, --mmproj-offload, -mmdev --mmproj-device NAME, --image-min-tokens N, --image-max-tokens N, --mtmd-batch-max-tokens N, "+
			"--video-fps N, --video-timestamp-interval N, --video-ffmpeg-dir FOLDER, --media-path FOLDER, --media-allow-private-urls, "+
			"--tts-lang NAME, --tts-voice NAME", textOnly),
		moot("--ui-config --webui-config JSON, --ui-config-file --webui-config-file FILE, --ui-mcp-proxy --webui-mcp-proxy, "+
			"--ui-mcp-proxy-allow-private-urls, --allow-unauthenticated-tools, -no-ag --no-agent, --tags LIST", "the page at / has no settings and runs no tools"),
		moot("--models-memory-margin N, --models-autoload", "one server keeps one model loaded"),
		moot("--lora-init-without-apply", "there are no adapters"),
		moot("--adaptive-decay N", "the sampler that it tunes is off"),
		moot("-e --escape", "no prompt is given on the command line"),
		moot("--log-prompts-dir FOLDER", "no prompt is ever logged"),

		refused("--tools LIST, --tools-runtime NAME, -ag --agent, --mcp-servers-config FILE, --mcp-servers-json JSON", "the client runs the tools"),
		refused("--connect, --connect-code CODE", "there is no tunnel; use --host, or put a reverse proxy in front"),
		refused("--spec-synth-len N, --spec-synth-rates LIST", "a draft is accepted only where it is right"),
		refused("--control-vector-layer-range N...", noLoRA),
		refused("--ple --shard FILE", "name the model's first file, and keep the others beside it"),
		refused("--skip-chat-parsing", "use --reasoning-parser none; calls are read only where a request has tools"),
		refused("--prefill-assistant", "a request continues the assistant's last message with continue_final_message"),
		refused("--reasoning-budget-message TEXT", "nothing is added to a model's thinking when its budget ends"),
		refused("--spm-infill", "the order is always prefix, suffix, middle"),
		refused("--embd-gemma-default, --fim-qwen-1.5b-default, --fim-qwen-3b-default, --fim-qwen-7b-default, --fim-qwen-7b-spec, --fim-qwen-14b-spec, "+
			"--fim-qwen-30b-default, --gpt-oss-20b-default, --gpt-oss-120b-default, --vision-gemma-4b-default, --vision-gemma-12b-default",
			"there are no presets; name the model with -hf"),
		refused("--version, --usage, --list-devices, -cl --cache-list, --completion-bash", "run `lockstep version`, `lockstep devices` or `lockstep completion bash`"),
	}
}

// keepThinking sets each variable by which some template keeps or drops the thinking of earlier turns.
func keepThinking(keep bool) func(*translation, string) error {
	return func(t *translation, _ string) error {
		err := t.set(kwargs+"preserve_thinking", strconv.FormatBool(keep))
		for _, name := range []string{"clear_thinking", "truncate_history_thinking", "drop_thinking"} {
			err = errors.Join(err, t.set(kwargs+name, strconv.FormatBool(!keep)))
		}
		return err
	}
}
