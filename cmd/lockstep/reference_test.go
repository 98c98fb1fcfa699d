package main

import (
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/lockstep/lockstep/cmd/lockstep/internal/respell"
)

var update = flag.Bool("update", false, "rewrite docs/flags.md, and add new names to testdata/frozen.txt")

const updateCommand = "go test ./cmd/lockstep -update"

func TestFlagReferenceIsCurrent(t *testing.T) {
	const path = "../../docs/flags.md"
	want := flagReference()
	if *update {
		if err := os.WriteFile(path, []byte(want), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	if got, err := os.ReadFile(path); err != nil || string(got) != want {
		t.Errorf("docs/flags.md is stale (%v): run `%s`", err, updateCommand)
	}
}

// commands lists those that run, parents first.
func commands(parent *cobra.Command) (all []*cobra.Command) {
	for _, cmd := range parent.Commands() {
		if cmd.Runnable() {
			all = append(append(all, cmd), commands(cmd)...)
		}
	}
	return all
}

func flagReference() string {
	var page strings.Builder
	cell := strings.NewReplacer("|", `\|`, "<", `\<`).Replace
	fmt.Fprintf(&page, "# Flags\n\nGenerated from the commands by `%s`. [Serving](serving.md) explains the spellings.\n", updateCommand)
	for _, cmd := range commands(newRootCommand(&serveFlags{})) {
		fmt.Fprintf(&page, "\n## %s %s\n\n%s.\n", cmd.Parent().CommandPath(), cmd.Use, cmd.Short)
		if cmd.HasFlags() {
			page.WriteString("\n| Flag | Default | Meaning |\n|---|---|---|\n")
		}
		cmd.Flags().VisitAll(func(f *pflag.Flag) {
			value, usage := pflag.UnquoteUsage(f)
			name, byDefault := strings.TrimSpace("--"+f.Name+" "+value), strings.Trim(f.DefValue, "[]")
			if f.Shorthand != "" {
				name = "-" + f.Shorthand + " " + name
			}
			if byDefault == "0" || byDefault == "0s" || byDefault == "false" {
				byDefault = ""
			}
			if !f.Hidden {
				fmt.Fprintf(&page, "| `%s` | %s | %s |\n", name, byDefault, cell(usage))
			}
		})
	}
	page.WriteString("\n## Other programs' flags\n\n`serve` takes these too. One that has no effect is accepted with a line in the log.\n")
	for _, table := range append(respell.Tables(), respell.Variables()) {
		fmt.Fprintf(&page, "\n### %s\n\n| Flags | Here | As, or why |\n|---|---|---|\n", table.Program)
		for _, row := range spellingRows(table) {
			fmt.Fprintf(&page, "| `%s` | %s | %s |\n", cell(strings.Join(row.flags, "`, `")), row.fate, cell(row.says))
		}
	}
	return page.String() + "\n" + llamaVariablesText("`") + "\n"
}
