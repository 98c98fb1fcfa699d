package api

import (
	"crypto/sha256"
	"crypto/subtle"
	"net/http"
	"slices"

	"github.com/lockstep/lockstep/coordinator/internal/api/field"
	"github.com/lockstep/lockstep/coordinator/internal/api/httpx"
)

// guard decides who may call: by key, and for browsers by the page's origin.
type guard struct {
	// The keys are hashed, so that comparing them reveals not even a length.
	keys      [][sha256.Size]byte
	origins   []string
	crossSite *http.CrossOriginProtection
}

func newGuard(keys, origins []string) guard {
	g := guard{origins: origins, crossSite: http.NewCrossOriginProtection()}
	for _, key := range keys {
		g.keys = append(g.keys, sha256.Sum256([]byte(key)))
	}
	return g
}

func (g *guard) checkKey(p protocol, x *httpx.Exchange) error {
	if len(g.keys) == 0 {
		return nil
	}
	matches := 0
	for _, key := range p.Keys(x.Request.Header) {
		given := sha256.Sum256([]byte(key))
		for _, known := range g.keys {
			matches |= subtle.ConstantTimeCompare(given[:], known[:])
		}
	}
	if matches == 1 {
		return nil
	}
	how := p.DemandKey(x.Writer.Header())
	return httpx.Errorf(http.StatusUnauthorized, "the API key is missing or wrong; send the server's --api-key as %s", how)
}

// checkOrigin adds the CORS headers and answers a preflight. Withholding the headers is not enough to keep
// other sites out, since a browser posts a form's kind of request without asking first.
func (g *guard) checkOrigin(x *httpx.Exchange) (preflight bool, err error) {
	header, origin := x.Writer.Header(), x.Request.Header.Get("Origin")
	if len(g.origins) > 0 {
		header.Add("Vary", "Origin")
	}
	if origin == "" {
		return false, nil
	}
	preflight = x.Request.Method == http.MethodOptions
	if !slices.Contains(g.origins, origin) && !slices.Contains(g.origins, "*") {
		if preflight || g.crossSite.Check(x.Request) != nil {
			return false, httpx.Errorf(http.StatusForbidden,
				"pages from %s may not call this server; add that origin to --allowed-origins", field.Shorten(origin))
		}
		return false, nil
	}
	header.Set("Access-Control-Allow-Origin", origin)
	header.Set("Access-Control-Expose-Headers", "X-Request-Id, Retry-After")
	if preflight {
		header.Set("Access-Control-Allow-Methods", "GET, POST, DELETE")
		header.Set("Access-Control-Allow-Headers", x.Request.Header.Get("Access-Control-Request-Headers"))
		header.Set("Access-Control-Max-Age", "600")
		x.Writer.WriteHeader(http.StatusNoContent)
	}
	return preflight, nil
}
