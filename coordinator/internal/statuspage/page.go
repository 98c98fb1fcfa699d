// Package statuspage is the status page: one document that polls the debug routes, and has a chat box.
package statuspage

import (
	"crypto/sha256"
	"embed"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/lockstep/lockstep/internal/fault"
	"github.com/lockstep/lockstep/internal/report"
)

var (
	//go:embed page.html
	markup string
	//go:embed page.css
	style string
	//go:embed *.js
	scripts embed.FS
)

// scriptOrder has each script after those whose names it uses as it loads.
var scriptOrder = []string{"dom.js", "server.js", "timeline.js", "requests.js", "stalls.js", "chat.js", "page.js"}

// Handler serves the page. It holds no data, so it needs no key. Its policy lets it run only its own script, and
// talk only to the server that it came from.
func Handler() http.Handler {
	script := joinScripts()
	document := strings.NewReplacer("<style></style>", "<style>"+style+"</style>", "<script></script>", "<script>"+script+"</script>").Replace(markup)
	policy := fmt.Sprintf("default-src 'none'; style-src %s; script-src %s; connect-src 'self'; img-src data:; "+
		"base-uri 'none'; form-action 'none'; frame-ancestors 'none'", digest(style), digest(script))
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/html; charset=utf-8")
		w.Header().Set("Content-Security-Policy", policy)
		w.Header().Set("Cache-Control", "no-cache")
		_, _ = io.WriteString(w, document) // fails only when the client has left
	})
}

// joinScripts also gives the page the server's words for phases and causes.
func joinScripts() string {
	var script strings.Builder
	fmt.Fprintf(&script, "\"use strict\";\nconst words = %s;\n", words())
	for _, name := range scriptOrder {
		text, _ := scripts.ReadFile(name) // It is embedded.
		script.Write(text)
	}
	return script.String()
}

func words() []byte {
	phases, causes := map[string]string{}, map[string]string{}
	for _, phase := range fault.Phases() {
		phases[phase.String()] = phase.Prose()
	}
	for _, cause := range report.Causes {
		causes[cause.String()] = cause.Prose()
	}
	text, _ := json.Marshal(map[string]any{"phases": phases, "causes": causes, "causeOrder": report.Causes}) // Strings cannot fail.
	return text
}

// digest hashes what a browser will see: its parser turns CRLF, as a checkout may have it, into LF.
func digest(source string) string {
	sum := sha256.Sum256([]byte(strings.ReplaceAll(source, "\r\n", "\n")))
	return "'sha256-" + base64.StdEncoding.EncodeToString(sum[:]) + "'"
}
