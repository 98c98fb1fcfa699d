package client

import (
	"fmt"
	"net/url"
	"regexp"
	"strings"
)

// The routes that run a model, under the usual base path.
const (
	Completions = "/v1/completions"
	Chat        = "/v1/chat/completions"
	Messages    = "/v1/messages"
	Responses   = "/v1/responses"
	Embeddings  = "/v1/embeddings"
)

const usualBase = "/v1"

// versioned matches a base path that has its own version, such as /api/v3 or /v1beta/openai.
var versioned = regexp.MustCompile(`/v\d\w*(/openai)?$`)

// address says where a server's routes are.
type address struct {
	// root is above the routes that are outside the API, such as /metrics.
	root *url.URL
	// bases are the paths that may stand for /v1, the likeliest first.
	bases []string
	// route is the one that the address ended in, if any.
	route string
}

func parseAddress(text string) (address, error) {
	full := strings.TrimSpace(text)
	if !strings.Contains(full, "://") {
		full = "http://" + full
	}
	root, err := url.Parse(full)
	if err != nil || root.Hostname() == "" || root.Scheme != "http" && root.Scheme != "https" {
		return address{}, fmt.Errorf("--url %q is not an HTTP address; write it like http://127.0.0.1:8000", text)
	}
	a := address{root: root}
	path := strings.TrimRight(root.Path, "/")
	for _, route := range []string{Chat, Completions, Messages, Responses, Embeddings} {
		if base, found := strings.CutSuffix(path, strings.TrimPrefix(route, usualBase)); found {
			path, a.route = base, route
			break
		}
	}
	switch {
	case a.route != "" || strings.HasSuffix(path, usualBase):
		a.bases = []string{path}
	case path == "":
		a.bases = []string{usualBase}
	case versioned.MatchString(path):
		a.bases = []string{path, path + usualBase}
	default:
		a.bases = []string{path + usualBase, path}
	}
	root.Path = strings.TrimSuffix(path, usualBase)
	return a, nil
}

// locate returns the URL of a route, which may have a query.
func (a address) locate(route string) string {
	target := *a.root
	path, query, hasQuery := strings.Cut(route, "?")
	if rest, inAPI := strings.CutPrefix(path, usualBase+"/"); inAPI {
		target.Path, path = a.bases[0], rest
	}
	if hasQuery {
		target.RawQuery = query
	}
	return target.JoinPath(path).String()
}

// RouteIn returns the route that an address ends in, or nothing.
func RouteIn(text string) string {
	a, _ := parseAddress(text) // New reports a bad address.
	return a.route
}
