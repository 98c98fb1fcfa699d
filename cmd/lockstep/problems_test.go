package main

import (
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/pflag"

	"github.com/lockstep/lockstep/cmd/lockstep/internal/respell"
)

// checkServe does all that `lockstep serve` does before it opens the model. The line may start with NAME=VALUE words.
func checkServe(line string) (f serveFlags, err error) {
	words := strings.Fields(line)
	first := slices.IndexFunc(words, func(word string) bool { return !regexp.MustCompile(`^\w+=`).MatchString(word) })
	if first < 0 {
		first = len(words)
	}
	flags := pflag.NewFlagSet("serve", pflag.ContinueOnError)
	f.add(flags)
	read, err := respell.Serve(words[first:], words[:first], flags)
	f.notes, f.misspelt = read.Notes, err
	err = f.check(flags, read.Models)
	return f, err
}

func TestK8EveryProblemOfALineIsNamedAtOnce(t *testing.T) {
	config := writeFile(t, "prot: 1\nport: many\nlora: a.gguf\n")
	for line, want := range map[string][]string{
		"m --enable-lora --lora-modules a=b -q bitsandbytes --load-format bitsandbytes --kv-cache-dtype nvfp4": {
			"--enable-lora", "--lora-modules", `--load-format "bitsandbytes"`, "--kv-cache-dtype nvfp4", `--quantization "bitsandbytes"`,
		},
		"-m m --cache-type-k q5_1 --cache-type-v q4_0 --chat-template nosuch --mirostat 2": {"--cache-type-k q5_1", "--cache-type-v q4_0", "--mirostat 2", "chatml"},
		"--nope 3 m --nada -tp 0 --port": {"--nope", "--nada", "--port needs a value", "--tensor-parallel-size"},
		`m --tool-call-parser nosuch -sc {"method":"nosuch"} --gpu-memory-utilization 2 --ssl-keyfile k --log-level loud`: {
			"--log-level", "--gpu-memory-utilization", "--ssl-certfile", "--tool-call-parser", "--speculative-config",
		},
		"m --tool-call-parser a --reasoning-parser b --max-logprobs 5000 --temp 9": {"--tool-call-parser", "--reasoning-parser", "--max-logprobs", "temperature"},
		"LLAMA_ARG_CACHE_TYPE_K=q4_0 m --config " + config:                         {":1: unknown flag: --prot", "LLAMA_ARG_CACHE_TYPE_K q4_0", ":3: --lora", `:2: invalid argument "many"`},
	} {
		_, err := checkServe(line)
		if err == nil {
			t.Fatalf("%s: no error", line)
		}
		problems := strings.Split(err.Error(), "\n")[1:]
		if !slices.EqualFunc(problems, want, strings.Contains) {
			t.Errorf("%s: got %v\nwant %q", line, err, want)
		}
	}
}

func TestK8RecipesThatCanBeHonouredStart(t *testing.T) {
	for _, line := range []string{
		"m --enable-auto-tool-choice --tool-call-parser qwen3_coder --reasoning-parser qwen3 --max-model-len 32768",
		`m --speculative-config {"method":"mtp","num_speculative_tokens":2} --language-model-only`,
		`m --speculative-config {"method":"qwen3_next_mtp","num_speculative_tokens":2}`,
		"-hf o/r:Q4_K_M --spec-type draft-mtp --ctx-checkpoints 8 --reasoning-format deepseek --jinja",
		"m --kv-cache-dtype bfloat16 --dtype bfloat16 --load-format fastsafetensors --log-level CRITICAL",
		"m --mm-encoder-tp-mode data --mm-processor-cache-type shm --mamba-ssm-cache-dtype float32 --no-enable-log-requests -dcp 2",
		"-m m --chat-template chatml -ctk bf16 -fa on --no-mmap --no-mmproj-auto --no-slots --image-min-tokens 1024 --no-reasoning-preserve",
		"m --quant q8_0 --max-num-s 4 --data-parallel-size 1 --speculative-c.method none",
	} {
		if _, err := checkServe(line); err != nil {
			t.Errorf("%s: %v", line, err)
		}
	}
}

// The lists were taken from the source of vLLM 0.36 and of the llama.cpp in llama-cpp-python 0.3.38.
func TestK8NoFlagOfTheOtherServersIsUnknown(t *testing.T) {
	text, err := os.ReadFile("testdata/foreign-flags.txt")
	if err != nil {
		t.Fatal(err)
	}
	for flag := range strings.FieldsSeq(string(text)) {
		if _, _, err := parseServe("m", flag); err != nil && strings.Contains(err.Error(), "unknown flag") {
			t.Error(err)
		}
	}
}

func TestK9VariablesAreHonoured(t *testing.T) {
	config := " --config " + writeFile(t, "port: 7\n")
	for line, want := range map[string]fields{
		"LLAMA_ARG_MODEL=m LLAMA_ARG_HOST=::1 LLAMA_ARG_PORT=9 LLAMA_ARG_CTX_SIZE=512": {"Model": "m", "Listen": "[::1]:9", "KVTokens": 512},
		"LLAMA_ARG_HF_REPO=o/r LLAMA_ARG_HF_FILE=a.gguf LLAMA_ARG_N_PARALLEL=2":        {"Model": "o/r:a.gguf", "MaxSequences": 2},
		"LLAMA_ARG_TEMPERATURE=0.5 LLAMA_ARG_TOP_K=3 m --top-k 4":                      {"GenerationOverrides": `{"temperature":0.5,"top_k":4}`},
		"LLAMA_ARG_CACHE_PROMPT=disabled LLAMA_OFFLINE=1 m":                            {"DisablePrefixCache": true, "Offline": true},
		"LLAMA_ARG_NO_CACHE_PROMPT=0 LLAMA_ARG_CHAT_TEMPLATE=chatml m":                 {"DisablePrefixCache": true, "ChatTemplate": "chatml"},

		"VLLM_ENABLE_RESPONSES_API_STORE=1 m":                             {"ResponsesStore": "memory://"},
		"VLLM_ENABLE_RESPONSES_API_STORE=1 m --responses-store file:///a": {"ResponsesStore": "file:///a"},

		"LLAMA_ARG_MODEL=a LLAMA_ARG_HF_REPO=o/r LLAMA_ARG_HF_FILE=f LLAMA_ARG_MODEL_URL=u m":      {"Model": "m"},
		"LLAMA_ARG_PORT=9 LLAMA_ARG_ALIAS=a,b m --served-model-name c" + config:                    {"Listen": "127.0.0.1:7", "ServedNames": []string{"c"}},
		"LLAMA_ARG_CTX_SIZE=512 LLAMA_ARG_CACHE_TYPE_K=q8_0 m --kv-cache-memory-bytes 1G -ctk f16": {"KVTokens": 0},
		`LLAMA_ARG_MODEL_DRAFT=d m -sc {"method":"none"}`:                                          {"Speculation": `{"method":"none"}`},
		"LLAMA_ARG_BATCH=64 m --seed 3 --api-key a,b":                                              {"MaxStepTokens": 64, "Seed": new(int64(3)), "APIKeys": []string{"a,b"}},
	} {
		f, err := checkServe(line)
		for field, value := range want {
			if got := reflect.ValueOf(f.Config).FieldByName(field).Interface(); err != nil || !reflect.DeepEqual(got, value) {
				t.Errorf("%s: %s is %v (%v), want %v", line, field, got, err, value)
			}
		}
	}
}

func TestK9VariablesThatWouldChangeAResultAreRefused(t *testing.T) {
	for _, assignment := range []string{
		"LLAMA_ARG_CACHE_TYPE_V=q4_0", "LLAMA_ARG_CONTEXT_SHIFT=1", "LLAMA_ARG_NO_JINJA=1", "LLAMA_ARG_API_PREFIX=/a", "LLAMA_ARG_PORT=many",
		"LLAMA_ARG_OFFLINE=perhaps", "VLLM_USE_MODELSCOPE=True", "VLLM_MODEL_REDIRECT_PATH=a.json", "VLLM_SKIP_MODEL_NAME_VALIDATION=1",
	} {
		name, _, _ := strings.Cut(assignment, "=")
		if _, err := checkServe(assignment + " m"); err == nil || !strings.HasPrefix(err.Error(), name) {
			t.Errorf("%s: got %v", assignment, err)
		}
	}
}

func TestK9HarmlessVariablesAreLoggedAndChangeNothing(t *testing.T) {
	plain, _ := checkServe(".")
	for _, assignment := range []string{
		"LLAMA_ARG_FLASH_ATTN=on", "LLAMA_ARG_NO_MMAP=1", "LLAMA_ARG_CONTEXT_SHIFT=0", "LLAMA_ARG_RPC=a:1", "LLAMA_ARG_TENSOR_SPLIT=1,1",
		"LLAMA_ARG_SPEC_TYPE=nosuch", "LLAMA_ARG_THREADS=many", "LLAMA_ARG_NOSUCH=secret", "GGML_NO_IQ_PANEL=1", "VLLM_PORT=tcp://a:1",
		"VLLM_USE_V1=secret", "VLLM_USE_MODELSCOPE=1", "VLLM_SKIP_MODEL_NAME_VALIDATION=0", "VLLM_LOGGING_LEVEL=secret", "CUDA_VISIBLE_DEVICES=0",
		"HF_HUB_ENABLE_HF_TRANSFER=1", "MODEL_ENDPOINT=https://secret@a", "LLAMA_CACHE=a",
	} {
		name, _, _ := strings.Cut(assignment, "=")
		f, err := checkServe(assignment + " .")
		log := strings.Join(f.notes, "\n")
		if err != nil || !reflect.DeepEqual(f.Config, plain.Config) || !strings.HasPrefix(log, name) || strings.Contains(log, "secret") {
			t.Errorf("%s: error %v, log %q", assignment, err, log)
		}
	}
}

func TestK9EachOfLlamaServersVariablesHasItsFlagsFate(t *testing.T) {
	for _, variable := range respell.LlamaVariables() {
		for _, value := range []string{"1", "0"} {
			byFlag, flagErr := checkServe("--" + variable.Flag + "=" + value)
			byVariable, err := checkServe(variable.Name + "=" + value)
			told := strings.Join(byVariable.notes, "\n")
			if err != nil {
				told += err.Error()
			}
			if byFlag.misspelt != nil && strings.Contains(flagErr.Error(), "unknown flag") || !strings.Contains(told, variable.Name) ||
				!reflect.DeepEqual(byFlag.Config, byVariable.Config) || (byVariable.misspelt != nil) != (byFlag.misspelt != nil && !variable.IsOptional) {
				t.Errorf("%s=%s: %q, but the flag gives %v", variable.Name, value, told, flagErr)
			}
		}
	}
}
