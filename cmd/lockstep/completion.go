package main

import (
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/files/hub"
)

// addCompletions tells the shell what each value can be. Left alone, it would offer files for a port.
func addCompletions(cmd *cobra.Command) {
	cmd.Flags().VisitAll(func(flag *pflag.Flag) {
		_ = cmd.RegisterFlagCompletionFunc(flag.Name, completionOf(flag)) // fails only for a second function
	})
	switch _, argument, _ := strings.Cut(cmd.Use, " "); argument {
	case "MODEL":
		cmd.ValidArgsFunction = completeModel
	case "[REPORT]":
		cmd.ValidArgsFunction = cobra.FixedCompletions([]string{"json"}, cobra.ShellCompDirectiveFilterFileExt)
	case "URL...":
		cmd.ValidArgsFunction = completeStore
	default:
		cmd.ValidArgsFunction = cobra.NoFileCompletions
	}
	for _, child := range cmd.Commands() {
		addCompletions(child)
	}
}

var completeStore = cobra.FixedCompletions([]string{"memory://", "file:///", "jetstream://", "redis://", "mooncake://"},
	cobra.ShellCompDirectiveNoFileComp|cobra.ShellCompDirectiveNoSpace)

func completionOf(flag *pflag.Flag) cobra.CompletionFunc {
	choices := map[string][]string{
		"quantization": arch.Quantizations(), "load-format": loadFormats, "generation-config": {"auto", "vllm"},
		"tool-call-parser": {"hermes", "llama3_json", "qwen3_coder", "qwen3_xml", "mistral", "gemma4", "openai", "deepseek_v3", "phi4_mini_json"},
		"reasoning-parser": {"none", "deepseek_r1", "qwen3", "mistral", "gemma4", "openai_gptoss"},
		"kv-cache-dtype":   {"auto", "float16", "int8", "int8_keys", "int8_values", "fp8"},
		"collectives":      {"auto", "nats", "direct"}, "role": {"decode", "prefill"},
		"endpoint": slices.Sorted(maps.Keys(endpoints)), "time-unit": {"s", "ms", "us", "ns"},
		"log-format": {"text", "json"}, "log-level": {"debug", "info", "warn", "error"}, "host": {"127.0.0.1", "0.0.0.0"},
	}[flag.Name]
	switch placeholder, _ := pflag.UnquoteUsage(flag); {
	case choices != nil:
		return cobra.FixedCompletions(choices, cobra.ShellCompDirectiveNoFileComp)
	case flag.Name == "config":
		return cobra.FixedCompletions([]string{"yaml", "yml"}, cobra.ShellCompDirectiveFilterFileExt)
	case flag.Name == "kv-store":
		return completeStore
	case placeholder == "MODEL" || flag.Name == "tokenizer":
		return completeModel
	case placeholder == "folder":
		return cobra.FixedCompletions(nil, cobra.ShellCompDirectiveFilterDirs)
	case strings.EqualFold(placeholder, "file"):
		return cobra.FixedCompletions(nil, cobra.ShellCompDirectiveDefault)
	}
	return cobra.NoFileCompletions
}

// completeModel offers the hub models that are already downloaded, and else folders and GGUF files.
func completeModel(_ *cobra.Command, _ []string, start string) ([]string, cobra.ShellCompDirective) {
	if names := slices.DeleteFunc(hub.Cached(), func(name string) bool { return !strings.HasPrefix(name, start) }); len(names) > 0 {
		return names, cobra.ShellCompDirectiveNoFileComp
	}
	return []string{"gguf"}, cobra.ShellCompDirectiveFilterFileExt
}
