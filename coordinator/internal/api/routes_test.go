package api

import (
	"go/build"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/lockstep/lockstep/coordinator/internal/api/httpx"
	"github.com/lockstep/lockstep/coordinator/internal/api/openai"
	"github.com/lockstep/lockstep/coordinator/internal/budget"
)

// otherProtocol has a key header and an error shape of its own.
type otherProtocol struct{}

func (otherProtocol) Keys(h http.Header) []string  { return h.Values("X-Api-Key") }
func (otherProtocol) DemandKey(http.Header) string { return "the header X-Api-Key" }
func (otherProtocol) ErrorBody(e *httpx.Error) any {
	return httpx.NewObject().With("problem", e.Message)
}

func TestEachProtocolHasItsOwnKeyHeaderAndErrors(t *testing.T) {
	r := &router{guard: newGuard([]string{"k"}, nil), memory: budget.New(budget.MinBytes), log: slog.New(slog.DiscardHandler)}
	r.add(otherProtocol{}, []route{{"/other", nil, withKey, version("1")}})
	r.add(new(openai.Protocol), []route{{"/openai", nil, withKey, version("1")}})
	const missing = `"the API key is missing or wrong; send the server's --api-key as the header `
	for _, c := range []struct{ path, header, value, want string }{
		{"/other", "X-Api-Key", "k", `{"version":"1"}`},
		{"/other", "Authorization", "Bearer k", `{"problem":` + missing + `X-Api-Key"}`},
		{"/openai", "Authorization", "Bearer k", `{"version":"1"}`},
		{"/openai", "X-Api-Key", "k", `{"error":{"message":` + missing + `Authorization`},
	} {
		req := httptest.NewRequest(http.MethodGet, c.path, nil)
		req.Header.Set(c.header, c.value)
		w := httptest.NewRecorder()
		r.mux.ServeHTTP(w, req)
		if !strings.HasPrefix(w.Body.String(), c.want) {
			t.Errorf("%s with %s: got %s, want %s", c.path, c.header, w.Body, c.want)
		}
	}
}

func TestGenerateSeesNoBodyAndNoProtocol(t *testing.T) {
	generate, err := build.ImportDir("generate", 0)
	if err != nil {
		t.Fatal(err)
	}
	for _, path := range generate.Imports {
		isSibling := strings.Contains(path, "/internal/api") && !strings.HasSuffix(path, "/reply")
		if isSibling || path == "net/http" || strings.HasSuffix(path, "/gjson") {
			t.Errorf("package generate imports %s", path)
		}
	}
}
