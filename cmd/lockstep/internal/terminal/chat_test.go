package terminal

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lockstep/lockstep/cmd/lockstep/internal/bench/benchtest"
	"github.com/lockstep/lockstep/cmd/lockstep/internal/client"
)

type session struct {
	Chat
	server      *benchtest.Server
	out, status strings.Builder
	ctrlC       chan os.Signal
}

func newSession(t *testing.T, in io.Reader, words ...string) *session {
	s := &session{ctrlC: make(chan os.Signal, 1)}
	s.server = &benchtest.Server{Prefill: 100 * time.Millisecond, Step: 10 * time.Millisecond}
	s.server.Word = func(_ *benchtest.Request, token int) string { return words[token] }
	c, err := client.New("server", "", benchtest.InMemory(t, s.server))
	if err != nil {
		t.Fatal(err)
	}
	s.Chat = Chat{Client: c, Fields: map[string]any{"max_tokens": len(words)}, In: in, Out: &s.out, Status: &s.status, Interrupts: s.ctrlC}
	return s
}

func (s *session) run(t *testing.T, wantOut string, wantRequests ...string) {
	t.Helper()
	if err := s.Run(t.Context()); err != nil {
		t.Fatal(err)
	}
	var requests []string
	for _, request := range s.server.Requests() {
		requests = append(requests, fmt.Sprint(request.Messages))
	}
	if s.out.String() != wantOut || fmt.Sprint(requests) != fmt.Sprint(wantRequests) {
		t.Errorf("printed %q after sending %q", &s.out, requests)
	}
}

func TestPipedLinesAreTurnsOfOneConversation(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSession(t, strings.NewReader("\ufeffa\r\n\r\nb\r\n/clear\n\"\"\"\nc\n\nd\n\"\"\"\n/exit\nnever"), "o", "k", "!")
		s.System, s.server.PerEvent = "s", 2
		s.run(t, "ok!\nok!\nok!\n", "[{system s} {user a}]", "[{system s} {user a} {assistant ok!} {user b}]", "[{system s} {user c\n\nd}]")
		if want := "[3 tokens, 200.0 tokens/s, first after 100 ms, 1 of 2 draft tokens accepted (50%)"; !strings.HasPrefix(s.status.String(), want) {
			t.Errorf("the status is %q", &s.status)
		}
	})
}

func TestControlCharactersDoNotReachTheTerminal(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSession(t, strings.NewReader("a"), "é\t👩‍💻\x1b", "]52;c;x\a", "\r\b\u009b2J\u202e\x7f\n")
		s.run(t, "é\t👩‍💻]52;c;x2J\n", "[{user a}]")
	})
}

func TestCtrlCStopsOnlyTheAnswer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSession(t, strings.NewReader("a\nb\n"), "1", "2", "3")
		time.AfterFunc(115*time.Millisecond, func() { s.ctrlC <- os.Interrupt })
		s.run(t, "12\n123\n", "[{user a}]", "[{user a} {assistant 12} {user b}]")
	})
}

func TestCtrlCWhileWaitingForInputLeaves(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		in, typist := io.Pipe()
		defer typist.Close()
		s := newSession(t, in, "1")
		time.AfterFunc(time.Second, func() { s.ctrlC <- os.Interrupt })
		s.run(t, "")
	})
}

func TestAFailedAnswerEndsAPipedChatWithItsCause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSession(t, strings.NewReader("a\nb\n"), "1")
		s.server.Intercept = func(w http.ResponseWriter, _ *benchtest.Request, _ int) bool {
			benchtest.Fail(w, http.StatusBadRequest, "too\x1b\nlong")
			return true
		}
		if err := s.Run(t.Context()); err == nil || err.Error() != "http://server: HTTP 400: too long" || len(s.server.Requests()) != 1 {
			t.Errorf("got %v", err)
		}
	})
}
