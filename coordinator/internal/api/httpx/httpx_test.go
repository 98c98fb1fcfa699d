package httpx_test

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/lockstep/lockstep/coordinator/internal/api/httpx"
	"github.com/lockstep/lockstep/coordinator/internal/budget"
)

func exchange(t *testing.T, body io.Reader) (*httpx.Exchange, *httptest.ResponseRecorder) {
	w := httptest.NewRecorder()
	x := httpx.New(w, httptest.NewRequest(http.MethodPost, "/", body), budget.New(budget.MinBytes), budget.NewCores(1))
	t.Cleanup(x.Close)
	return x, w
}

func TestAnAnswerHasTheBytesOfTheStandardEncoderAtAnyLength(t *testing.T) {
	for _, count := range []int{0, 1, 1000, 100_000} {
		// The odd length of the unit puts the cuts of a long string within characters of each size.
		text := strings.Repeat("a<é\u2028😀\"\xff", count)
		numbers := make([]float32, count)
		for i := range numbers {
			numbers[i] = float32(i) / 7
		}
		want, err := json.Marshal(map[string]any{"a": text, "b": numbers, "c": nil})
		if err != nil {
			t.Fatal(err)
		}
		x, w := exchange(t, nil)
		list := httpx.List{Len: count, Item: func(i int) any { return numbers[i] }}
		err = x.Send(http.StatusOK, httpx.NewObject().With("a", text).With("b", list).With("c", nil))
		if err != nil || w.Body.String() != string(want)+"\n" {
			t.Errorf("%d items: %v, and %d bytes that differ from the %d wanted", count, err, w.Body.Len(), len(want)+1)
		}
		if hasLength := w.Header().Get("Content-Length") != ""; hasLength != (len(want) < 64<<10) {
			t.Errorf("an answer of %d bytes has the headers %v", len(want), w.Header())
		}
	}
}

func TestABodyIsReadWholeHoweverItArrives(t *testing.T) {
	for _, size := range []int{0, 1, 4096, 4097, 300_000} {
		sent := strings.Repeat("0123456789", size/10+1)[:size]
		for _, wrap := range []func(io.Reader) io.Reader{iotest.HalfReader, iotest.DataErrReader, iotest.OneByteReader} {
			x, _ := exchange(t, wrap(strings.NewReader(sent)))
			var got string
			err := x.ReadJSON(func(body string) error {
				got = body
				return nil
			})
			if err != nil || got != sent || x.Account.Held() < int64(size) {
				t.Errorf("%d bytes: read %d, charged %d: %v", size, len(got), x.Account.Held(), err)
			}
		}
	}
}

func TestABodyOverTheLimitIsRefusedBeforeItComesAndAfterAllOfIt(t *testing.T) {
	memory := budget.New(256 << 20)
	ended := make(chan bool, 1)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		x := httpx.New(w, req, memory, budget.NewCores(1))
		x.Fail(httpx.ErrorOf(x.ReadJSON(nil)), "refused")
		x.Close()
		ended <- true
	}))
	defer server.Close()
	const size = 32 << 20
	body := strings.Repeat(" ", size)
	withLength := fmt.Sprintf("Content-Length: %d\r\n\r\n", size)
	for name, parts := range map[string]struct{ before, after string }{
		"read first":         {withLength, body},
		"sent first":         {before: withLength + body},
		"sent first, chunks": {before: fmt.Sprintf("Transfer-Encoding: chunked\r\n\r\n%x\r\n%s\r\n0\r\n\r\n", size, body)},
	} {
		conn, err := net.Dial("tcp", server.Listener.Addr().String())
		if err != nil {
			t.Fatal(err)
		}
		if _, err := io.WriteString(conn, "POST / HTTP/1.1\r\nHost: test\r\n"+parts.before); err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		reply, err := http.ReadResponse(bufio.NewReader(conn), nil)
		if err != nil || reply.StatusCode != http.StatusRequestEntityTooLarge {
			t.Fatalf("%s: %v, %v", name, reply, err)
		}
		reply.Body.Close()
		if _, err := io.WriteString(conn, parts.after); err != nil && parts.after != "" {
			t.Errorf("%s: the refusal came only once the server had stopped reading: %v", name, err)
		}
		conn.Close()
		if <-ended; memory.Usage().InUse != 0 {
			t.Errorf("%s: %d bytes are still charged", name, memory.Usage().InUse)
		}
	}
}
