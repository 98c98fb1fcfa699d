package main

import (
	"fmt"
	"strings"

	"github.com/spf13/pflag"

	"github.com/lockstep/lockstep/internal/arch"
)

// kvDTypes has the values of --kv-cache-dtype. Each of vLLM's eight-bit types selects the one that there is here.
var kvDTypes = map[string]arch.KVFormat{
	"auto": arch.Float16KV, "float16": arch.Float16KV, "bfloat16": arch.Float16KV,
	"int8": arch.Int8KV, "int8_keys": arch.Int8Keys, "int8_values": arch.Int8Values,
	"fp8": arch.Int8KV, "fp8_e4m3": arch.Int8KV, "fp8_e5m2": arch.Int8KV, "fp8_inc": arch.Int8KV,
	"fp8_per_token_head": arch.Int8KV, "int8_per_token_head": arch.Int8KV,
}

// llamaQuantized is the value of -ctk and -ctv that selects int8.
const llamaQuantized = "q8_0"

// kvFormatFlags are vLLM's flag for the KV cache's format, and llama-server's two, whose values respell has checked.
type kvFormatFlags struct{ dtype, keys, values string }

func (f *kvFormatFlags) add(flags *pflag.FlagSet) {
	flags.StringVar(&f.dtype, "kv-cache-dtype", "auto", "`type` of the KV cache: auto is float16; int8, which fp8 also selects, "+
		"takes about half the memory and is faster at long context; int8_keys and int8_values quantize one of the two")
	for name, value := range map[string]*string{"cache-type-k": &f.keys, "cache-type-v": &f.values} {
		flags.StringVar(value, name, "", "")
		_ = flags.MarkHidden(name) // It is listed with llama-server's.
	}
}

// format returns what the flags select, and a note for the log unless they name just that.
func (f *kvFormatFlags) format() (format arch.KVFormat, note string, err error) {
	format, isKnown := kvDTypes[f.dtype]
	if !isKnown {
		return "", "", fmt.Errorf("--kv-cache-dtype %.60s is not supported: the KV cache is float16 or int8; use auto, int8 or fp8", f.dtype)
	}
	var given []string
	if f.dtype == "auto" {
		format = llamaKVFormat(f.keys == llamaQuantized, f.values == llamaQuantized)
	} else if f.dtype != format.Name() {
		given = append(given, "--kv-cache-dtype "+f.dtype)
	}
	for _, part := range []struct {
		flag, name  string
		isQuantized bool
	}{{"--cache-type-k", f.keys, format.QuantizesKeys()}, {"--cache-type-v", f.values, format.QuantizesValues()}} {
		switch {
		case part.name == "":
		case (part.name == llamaQuantized) != part.isQuantized:
			return "", "", fmt.Errorf("--kv-cache-dtype %s and %s %s contradict each other: give only one", f.dtype, part.flag, part.name)
		case part.name != "f16":
			given = append(given, part.flag+" "+part.name)
		}
	}
	if len(given) > 0 {
		note = strings.Join(given, " ") + ": " + kvFormatNotes[format]
	}
	return format, note, nil
}

func llamaKVFormat(quantizesKeys, quantizesValues bool) arch.KVFormat {
	switch {
	case quantizesKeys && quantizesValues:
		return arch.Int8KV
	case quantizesKeys:
		return arch.Int8Keys
	case quantizesValues:
		return arch.Int8Values
	}
	return arch.Float16KV
}

const int8Note = "int8 with a scale for each head of each token, which is Lockstep's one eight-bit format"

var kvFormatNotes = map[arch.KVFormat]string{
	arch.Float16KV:  "keys and values are float16, which is Lockstep's one 16-bit format",
	arch.Int8KV:     "keys and values are " + int8Note,
	arch.Int8Keys:   "keys are " + int8Note + "; values stay float16 without -ctv q8_0",
	arch.Int8Values: "values are " + int8Note + "; keys stay float16 without -ctk q8_0",
}
