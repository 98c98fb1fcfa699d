package generate

import (
	"testing"

	"github.com/lockstep/lockstep/coordinator/internal/api/reply"
	"github.com/lockstep/lockstep/internal/text/chat"
)

func TestATemplateWhoseCallsNoParserReadsIsNotGivenTools(t *testing.T) {
	for _, format := range []string{"[TOOL_CALLS]", "<tool_call><function="} {
		template, err := chat.Parse("{{ messages[0].tool_calls }}"+format, t.TempDir())
		if err != nil {
			t.Fatal(err)
		}
		if d := dialectOf(template, reply.Hermes); d.knowsTools {
			t.Errorf("a template with %s would be given the tools", format)
		}
	}
}

func TestSpelledOutResultsJoinTheUsersNextTurn(t *testing.T) {
	got := spellOutCalls([]Message{{Role: "tool", Content: "one"}, {Role: "user", Content: "Go on"}})
	if want := "<tool_response>\none\n</tool_response>\nGo on"; len(got) != 1 || got[0].Role != "user" || got[0].Content != want {
		t.Errorf("got %+v", got)
	}
}
