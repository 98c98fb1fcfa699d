package generate

import (
	"testing"

	"github.com/lockstep/lockstep/coordinator/internal/api/reply"
)

func TestATemplateThatAsksForAnotherFormatThanTheParsersIsNotGivenTools(t *testing.T) {
	for _, format := range []string{"[TOOL_CALLS]", "<tool_call><function=", "<tool_call><function=<parameter=", "<|tool_call>"} {
		if calls, isNative := callFormatOf("{{ messages[0].tool_calls }}"+format, "hermes"); isNative || calls != reply.Hermes {
			t.Errorf("a template with %s would be given the tools", format)
		}
	}
}

func TestEveryParsersNameHasAFormat(t *testing.T) {
	for _, name := range ToolCallParsers {
		if namedCallFormat(name, nil) == nil {
			t.Errorf("%s has none", name)
		}
	}
}

func TestSpelledOutResultsJoinTheUsersNextTurn(t *testing.T) {
	got := spellOutResults([]Message{{Role: "tool", Content: "one"}, {Role: "user", Content: "Go on"}})
	if want := "Here is the result: one\nGo on"; len(got) != 1 || got[0].Role != "user" || got[0].Content != want {
		t.Errorf("got %+v", got)
	}
}
