package main

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/lockstep/lockstep/cmd/lockstep/internal/respell"
)

var fateNames = map[respell.Fate]string{respell.Honoured: "Honoured", respell.NoEffect: "No effect", respell.Refused: "Refused"}

// newSpellingsTopic is a page of help that keeps other programs' flags out of serve's own.
func newSpellingsTopic() *cobra.Command {
	cmd := &cobra.Command{Use: "spellings", Short: "What serve does with the flags and variables of vLLM and llama-server"}
	cmd.SetHelpFunc(func(cmd *cobra.Command, _ []string) {
		cmd.SetOut(cmd.OutOrStdout()) // or cobra prints to standard error
		cmd.Println("Beside its own flags, serve takes these. One that has no effect is accepted with a line in the log.")
		for _, table := range append(respell.Tables(), respell.Variables()) {
			cmd.Printf("\n%s\n", table.Program)
			for _, row := range spellingRows(table) {
				cmd.Printf("  %s\n      %s: %s\n", strings.Join(row.flags, ", "), row.fate, strings.ReplaceAll(row.says, "`", ""))
			}
		}
		cmd.Printf("\n%s\n", llamaVariablesText(""))
	})
	return cmd
}

// llamaVariablesText lists the variables that stand for flags, with each name between the quotes.
func llamaVariablesText(quote string) string {
	names := map[bool][]string{}
	for _, variable := range respell.LlamaVariables() {
		names[variable.IsOptional] = append(names[variable.IsOptional], quote+strings.TrimPrefix(variable.Name, "LLAMA_ARG_")+quote)
	}
	return fmt.Sprintf("After %sLLAMA_ARG_%[1]s, each of these has the fate of its flag, unless a flag sets the same thing: %s.\n\n"+
		"So have these, but one that cannot be honoured is only logged, since it changes no answer: %s.",
		quote, strings.Join(names[false], ", "), strings.Join(names[true], ", "))
}

// spellingRow is neighbouring flags that share a fate and its reason.
type spellingRow struct {
	flags      []string
	fate, says string
}

func spellingRows(table respell.Table) (rows []spellingRow) {
	for _, rule := range table.Rules {
		if len(rows) == 0 || rows[len(rows)-1].says != rule.Says {
			rows = append(rows, spellingRow{fate: fateNames[rule.Fate], says: rule.Says})
		}
		row := &rows[len(rows)-1]
		row.flags = append(row.flags, strings.TrimSpace(fmt.Sprint(strings.Join(rule.Spellings, " "), " ", rule.Value)))
	}
	return rows
}
