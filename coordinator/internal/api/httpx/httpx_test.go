package httpx_test

import (
	"encoding/json"
	"io"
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

func TestABodyOverTheLimitIsDiscardedUnlessItsClientWaitsToSendIt(t *testing.T) {
	sent := strings.Repeat(" ", 9<<20)
	for _, c := range []struct {
		name, expect string
		length       int64
		unread       int
	}{
		{name: "with a length", length: int64(len(sent))},
		{name: "in chunks", length: -1},
		{name: "after a 100", expect: "100-continue", length: int64(len(sent)), unread: len(sent)},
	} {
		body := strings.NewReader(sent)
		req := httptest.NewRequest(http.MethodPost, "/", body)
		req.ContentLength = c.length
		req.Header.Set("Expect", c.expect)
		memory := budget.New(256 << 20)
		x := httpx.New(httptest.NewRecorder(), req, memory, budget.NewCores(1))
		err := x.ReadJSON(func(string) error { return nil })
		x.Close()
		if err == nil || httpx.ErrorOf(err).Status != http.StatusRequestEntityTooLarge || body.Len() != c.unread || memory.Usage().InUse != 0 {
			t.Errorf("%s: %d bytes are unread and %d charged: %v", c.name, body.Len(), memory.Usage().InUse, err)
		}
	}
}
