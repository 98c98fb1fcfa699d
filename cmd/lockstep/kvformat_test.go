package main

import (
	"strings"
	"testing"
)

func TestKVFormatIsChosenAndTheLogSaysHow(t *testing.T) {
	for line, want := range map[string]struct{ format, note string }{
		"m":                                       {"", ""},
		"m --kv-cache-dtype float16 -ctk f16":     {"", ""},
		"m --kv-cache-dtype bfloat16":             {"", "--kv-cache-dtype bfloat16: keys and values are float16"},
		"m --kv-cache-dtype int8":                 {"int8", ""},
		"m --kv-cache-dtype fp8_e5m2":             {"int8", "--kv-cache-dtype fp8_e5m2: keys and values are int8"},
		"m --kv-cache-dtype fp8 -ctk q8_0":        {"int8", "keys and values are int8"},
		"m -ctk q8_0 --cache-type-v q8_0":         {"int8", "keys and values are int8"},
		"m -ctk q8_0":                             {"int8_keys", "values stay float16"},
		"m --kv-cache-dtype auto -ctv q8_0":       {"int8_values", "keys stay float16"},
		"LLAMA_ARG_CACHE_TYPE_K=q8_0 m -ctv q8_0": {"int8", "keys and values are int8"},

		"LLAMA_ARG_CACHE_TYPE_K=f16 m --kv-cache-dtype int8": {"int8", "LLAMA_ARG_CACHE_TYPE_K has no effect"},
		"m --kv-cache-dtype-skip-layers 0":                   {"", "has no effect"},
	} {
		f, err := checkServe(line)
		notes := strings.Join(f.notes, "\n")
		if err != nil || f.KVFormat != want.format || !strings.Contains(notes, want.note) || want.note == "" && notes != "" {
			t.Errorf("%s: got %q with the notes %q (%v), want %+v", line, f.KVFormat, notes, err, want)
		}
	}
}

func TestAKVFormatThatCannotBeHonouredIsRefusedByName(t *testing.T) {
	for line, want := range map[string]string{
		"m -ctk q4_0":                          "q4_0 is not supported.*f16 or q8_0",
		"m --kv-cache-dtype nvfp4":             "nvfp4 is not supported.*int8",
		"m --kv-cache-dtype fp8 -ctv f16":      "--kv-cache-dtype fp8 and --cache-type-v f16 contradict",
		"m --kv-cache-dtype float16 -ctk q8_0": "--kv-cache-dtype float16 and --cache-type-k q8_0 contradict",

		"m --kv-cache-dtype fp8 --kv-cache-dtype-skip-layers 0": "--kv-cache-dtype-skip-layers .*every layer",
		"m -ctv q8_0 --kv-cache-dtype-skip-layers 0":            "--kv-cache-dtype-skip-layers .*every layer",
	} {
		expectRefusal(t, line, want)
	}
}
