package transport

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
)

const patience = 30 * time.Second

func serve(t *testing.T, address string) (*Server, Config) {
	t.Helper()
	s, err := Serve(address, "token")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(s.Close)
	return s, Config{URL: "nats://" + s.Addr().String(), Token: "token"}
}

func connect(t *testing.T, cfg Config) *Conn {
	t.Helper()
	c, err := Dial(cfg)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(c.Close)
	return c
}

func handle(t *testing.T, c *Conn, subject string, maxBytes int, handler func(Message)) {
	t.Helper()
	if _, err := c.Subscribe(subject, maxBytes, handler); err != nil {
		t.Fatal(err)
	}
	if err := c.Flush(t.Context()); err != nil {
		t.Fatal(err)
	}
}

func echo(m Message) { _ = m.Reply(m.Frame) }

func await(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for start := time.Now(); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Since(start) > patience {
			t.Fatal("never happened:", what)
		}
	}
}

func TestFramesOfAnySizeCrossInBothDirections(t *testing.T) {
	s, cfg := serve(t, "127.0.0.1:0")
	inProcess, err := s.Dial("")
	if err != nil {
		t.Fatal(err)
	}
	defer inProcess.Close()
	handle(t, inProcess, "echo", maxFrameBytes, echo)
	c := connect(t, cfg)
	for _, size := range []int{0, 1, maxPieceBytes, maxPieceBytes + 1, 2 * maxPieceBytes, 3<<20 + 17} {
		frame := make([]byte, size)
		_, _ = rand.Read(frame)
		if reply, err := c.Request(t.Context(), "echo", frame, patience); err != nil || !bytes.Equal(reply, frame) {
			t.Errorf("%d bytes came back as %d (%v)", size, len(reply), err)
		}
	}
}

func TestRequestTellsNobodyFromSomebodySilent(t *testing.T) {
	_, cfg := serve(t, "127.0.0.1:0")
	c := connect(t, cfg)
	handle(t, c, "mute", 10, func(Message) {})
	if _, err := c.Request(t.Context(), "mute", nil, 20*time.Millisecond); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("a listener that does not reply: %v", err)
	}
	cfg.Cluster = "other"
	if _, err := connect(t, cfg).Request(t.Context(), "mute", nil, patience); !errors.Is(err, ErrNoListener) {
		t.Errorf("a listener in another cluster: %v", err)
	}
}

func TestFetchWaitsBehindOtherFrames(t *testing.T) {
	_, cfg := serve(t, "127.0.0.1:0")
	c, peer := connect(t, cfg), connect(t, cfg)
	const short = 400 * time.Millisecond
	handle(t, c, "backlog", 10, func(Message) {})
	handle(t, peer, "late", 10, func(m Message) {
		for start := time.Now(); time.Since(start) < 2*short; time.Sleep(short / 40) {
			_ = peer.Publish("backlog", []byte{1})
		}
		echo(m)
	})
	if reply, err := c.Fetch(t.Context(), "late", []byte("x"), short); string(reply) != "x" {
		t.Errorf("got %q (%v)", reply, err)
	}
}

func TestPublishFailsWhileNATSIsDownAndWorksAgainAfter(t *testing.T) {
	s, cfg := serve(t, "127.0.0.1:0")
	c, address, received := connect(t, cfg), s.Addr().String(), make(chan string, 2)
	handle(t, c, "x", 10, func(m Message) { received <- string(m.Frame) })
	s.Close()
	await(t, "the break is counted", func() bool { return c.Breaks() == 1 })
	if c.Publish("x", []byte("stale")) == nil {
		t.Error("a frame was kept for later")
	}
	serve(t, address)
	await(t, "a frame is sent", func() bool { return c.Publish("x", []byte("fresh")) == nil })
	if got := <-received; got != "fresh" {
		t.Errorf("got %q", got)
	}
}

func TestMistakesNameTheirFix(t *testing.T) {
	gone, closed := serve(t, "127.0.0.1:0")
	s, cfg := serve(t, "127.0.0.1:0")
	gone.Close()
	for want, bad := range map[string]Config{
		"LOCKSTEP_TOKEN":         {URL: cfg.URL, Token: "wrong"},
		"refused the token":      {URL: cfg.URL},
		"letters, digits":        {URL: cfg.URL, Cluster: "a.>"},
		"--nats-cert and":        {URL: cfg.URL, CertFile: "cert.pem"},
		"nats://HOST:PORT":       {URL: "nats://user:secret@[bad"},
		ErrUnreachable.Error():   {URL: strings.Replace(closed.URL, "//", "//user:secret@", 1)},
		"no such file":           {URL: cfg.URL, CAFile: "missing.pem"},
		"secure connection not ": {URL: "tls://" + s.Addr().String()},
	} {
		_, err := Dial(bad)
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") || errors.Is(err, ErrUnreachable) != (want == ErrUnreachable.Error()) {
			t.Errorf("got %v, want %q and no password", err, want)
		}
	}
	for want, bad := range map[string][2]string{
		"choose another address": {s.Addr().String(), "token"},
		"HOST:PORT":              {"4222", "token"},
		"needs a token":          {"127.0.0.1:0", ""},
	} {
		if _, err := Serve(bad[0], bad[1]); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func piece(header, data string) *nats.Msg {
	return &nats.Msg{Header: nats.Header{pieceHeader: {header}}, Data: []byte(data)}
}

func TestAssembler(t *testing.T) {
	type pieces = []*nats.Msg
	for name, c := range map[string]struct {
		pieces pieces
		want   string // frames and errors, joined by |
	}{
		"two senders' pieces interleave": {pieces{piece("a 0 4", "ab"), piece("b 0 2", "x"), piece("a 2 4", "cd"), piece("b 1 2", "y")}, "abcd|xy"},
		"a lost piece is an error":       {pieces{piece("a 0 3", "a"), piece("a 2 3", "c"), {Data: []byte("next")}}, "damaged frame: bytes 1 to 2 of 3 were lost|next"},
		"an oversized frame is one":      {pieces{piece("a 0 11", "abcdef"), piece("a 6 11", "ghijk")}, "oversized frame: 11 bytes, where the limit is 10"},
		"a piece past the end":           {pieces{piece("a 3 4", "ab")}, `damaged frame: its piece header is "a 3 4"`},
		"a negative offset":              {pieces{piece("a -1 4", "ab")}, `damaged frame: its piece header is "a -1 4"`},
		"an empty piece":                 {pieces{piece("a 0 4", "")}, `damaged frame: its piece header is "a 0 4"`},
		"no numbers":                     {pieces{piece("a", "ab")}, `damaged frame: its piece header is "a"`},
	} {
		a := assembler{maxBytes: 10}
		var got []string
		for _, msg := range c.pieces {
			if frame, whole, err := a.add(msg); err != nil {
				got = append(got, err.Error())
			} else if whole {
				got = append(got, string(frame))
			}
		}
		if strings.Join(got, "|") != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestUnfinishedFramesAreBounded(t *testing.T) {
	a := assembler{maxBytes: maxFrameBytes}
	for i := range 2 * maxUnfinished {
		if _, _, err := a.add(piece(fmt.Sprintf("%d 0 %d", i, maxFrameBytes), "x")); err != nil {
			t.Fatal(err)
		}
	}
	if len(a.unfinished) != maxUnfinished || a.unfinished[0].id != fmt.Sprint(maxUnfinished) {
		t.Errorf("%d are kept, from %s", len(a.unfinished), a.unfinished[0].id)
	}
}
