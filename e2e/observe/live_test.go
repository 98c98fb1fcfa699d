package observe

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/lockstep/lockstep/e2e/internal/rig"
	"github.com/lockstep/lockstep/internal/report"
)

// proxy stands before a server under a prefix, and answers 502 with a page of its own while that is down.
type proxy struct {
	url    string
	target atomic.Pointer[url.URL]
}

func startProxy(t *testing.T) *proxy {
	p := new(proxy)
	forward := http.StripPrefix("/llm", &httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) {
			r.SetURL(p.target.Load())
			r.Out.Host = r.In.Host
		},
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, _ error) {
			http.Error(w, "<html><h1>502 Bad Gateway</h1></html>", http.StatusBadGateway)
		},
	})
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		// Otherwise an answer's first bytes close the request's body. If the proxy has not yet read its end, it breaks the answer off.
		if err := http.NewResponseController(w).EnableFullDuplex(); err != nil {
			t.Error(err)
		}
		forward.ServeHTTP(w, req)
	}))
	t.Cleanup(server.Close)
	p.url = server.URL + "/llm/"
	return p
}

func (p *proxy) pointAt(t *testing.T, s *rig.Server) {
	target, err := url.Parse(s.URL)
	check(t, err)
	p.target.Store(target)
}

// livePage is the status page in a tab for each width, all of which watch the same server.
type livePage struct {
	t    *testing.T
	tabs map[string]*browser
}

func (p livePage) each(do func(b *browser, name string)) {
	for name, b := range p.tabs {
		// This spares the test the wait for the page's next poll. The test of a freeze does without it.
		b.eval("refresh()")
		do(b, name)
		b.want("document.documentElement.scrollWidth <= document.documentElement.clientWidth", "true")
	}
}

func TestThePageAtDesktopAndPhoneWidth(t *testing.T) {
	page := livePage{t, map[string]*browser{"desktop": openBrowser(t), "phone": openBrowser(t)}}
	page.tabs["phone"].resize(phoneWidth)
	model, front := tiny(t), startProxy(t)
	s := rig.Serve(t, model, "-tp 2")
	front.pointAt(t, s)
	s.InTurn(generating(1, 4, 2))
	for _, b := range page.tabs {
		b.visit(front.url)
		b.await(".group .pid", strconv.Itoa(s.Status().Groups[0].Ranks[0].PID))
	}
	page.showsAFreezeAndKeepsTheSelection(s)
	page.showsAStallInFull(s)
	page.keepsScrollAndFocus(s)

	s.Kill()
	page.each(func(b *browser, name string) {
		b.await("#problem", "not reachable: something in front of it answers with status 502")
		b.want("document.title", "Not reachable · test · Lockstep")
		b.screenshot("unreachable-" + name)
	})

	fillWithReports(t, s, 10)
	next := rig.Serve(t, model, "--stall-dir "+s.StallDir+rig.SteadyDrafts)
	front.pointAt(t, next)
	page.each(func(b *browser, name string) {
		b.await(".group", strconv.Itoa(next.Status().Groups[0].Ranks[0].PID))
		b.await(".group", "No step yet")
		b.await("#stalls", "none so far, and 10 from before this server started")
		b.want(`[document.title, document.querySelectorAll("#stalls [data-stall]").length, document.querySelector("[data-action=unpin]")]`, "test · Lockstep,10,")
		b.await("#stalls details[open] .on-stopped", "stopped")
		b.screenshot("restarted-" + name)
	})
	page.chats()
	page.each(func(b *browser, _ string) { b.checkSelfContained(front.url) })
}

func (p livePage) chats() {
	const markup = "<img src=x onerror=alert(1)><b>bold</b> and enough text to fill a page or two"
	p.each(func(b *browser, name string) {
		b.click("#try")
		// The tiny model babbles, so its request is given an answer that it must write.
		b.eval(`(send => fetch = (route, options) => send(route, options.body ? {...options, body: JSON.stringify(
			{...JSON.parse(options.body), structured_outputs: {choice: [` + strconv.Quote(markup) + `]}})} : options))(fetch.bind(window))`)
		b.say(markup)
		b.await(".turn .why", "went to")
		b.say("again")
		b.await(".turn:nth-child(2) .why", "went to")
		b.want(`[...document.querySelectorAll(".reply")].map(reply => reply.textContent)`, markup+","+markup)
		b.want(`document.querySelectorAll("#chat-log img, #chat-log b").length`, "0")
		b.want(`/ tokens a second · first token after .* · [1-9]\d* of \d+ prompt tokens from the cache · [1-9]\d* of \d+ drafts accepted$/`+
			`.test(document.querySelector(".turn:nth-child(2) .speed").textContent)`, "true")
		b.eval(`document.getElementById("chat-limit").value = 99999`)
		b.say("too much")
		b.await(".turn:nth-child(3) .speed", "maximum context length")
		b.screenshot("chat-" + name)
	})
}

func (p livePage) showsAFreezeAndKeepsTheSelection(s *rig.Server) {
	pid := s.Status().Groups[0].Ranks[1].PID
	for _, b := range p.tabs {
		b.eval(`getSelection().selectAllChildren(document.querySelectorAll(".pid")[1])`)
	}
	rig.Signal(p.t, pid, syscall.SIGSTOP)
	s.InTurn(generating(1, 4, 2))
	s.AwaitReady()
	for name, b := range p.tabs {
		b.await("#stalls", "its process is frozen")
		b.await("#requests details:nth-child(2)", "went to")
		b.await(".group", strconv.Itoa(s.Status().Groups[0].Ranks[1].PID))
		b.want(`[getSelection(), !!getSelection().anchorNode.parentElement.closest(".gone")]`, fmt.Sprintf("%d,true", pid))
		b.screenshot("selection-" + name)
		b.eval("getSelection().removeAllRanges()")
	}
	p.each(func(b *browser, _ string) {
		rig.Eventually(p.t, rig.Patience, "the dead pid leaves with the selection", func() bool {
			return b.eval(`document.querySelectorAll(".pid").length`) == "2"
		})
	})
}

func (p livePage) showsAStallInFull(s *rig.Server) {
	stalls := s.Stalls()
	stall := stalls[len(stalls)-1]
	p.each(func(b *browser, name string) {
		b.click("#requests summary")
		b.await("#requests details[open]", stall.ID)
		b.await("#requests details[open]", fmt.Sprintf("for rank 1 of group 0 (pid %d", stall.PID))
		b.click("#stalls summary")
		for _, text := range []string{
			stall.ID, filepath.Join(s.StallDir, "stall-"+stall.ID+".json"), fmt.Sprintf("pid %d on host", stall.PID),
			"at fault", "waiting for rank 1", "Stacks of rank 0",
		} {
			b.await("#stalls details[open]", text)
		}
		b.await("#stalls dl", stall.Site.String())
		b.click("#stalls button")
		b.await(".group .heading", "The steps before the stall")
		b.screenshot("stall-" + name)
	})
}

func (p livePage) keepsScrollAndFocus(s *rig.Server) {
	const state = `[document.activeElement.dataset.action, document.querySelector(".group").scrollLeft, scrollY, document.querySelectorAll("details[open]").length]`
	before := map[string]string{}
	p.each(func(b *browser, name string) {
		b.eval(`(document.querySelector("[data-action=unpin]").focus(), document.querySelector(".group").scrollLeft = 120)`)
		before[name] = b.eval(state)
	})
	p.tabs["phone"].want(`document.querySelector(".group").scrollLeft`, "120")
	s.InTurn(generating(2, 4, 1))
	generated := fmt.Sprintf("%d generated", s.Status().Totals.GeneratedTokens)
	p.each(func(b *browser, name string) {
		b.await("#tiles", generated)
		b.want(state, before[name])
		b.want("document.activeElement.dataset.action", "unpin")
	})
}

// fillWithReports copies a report in a server's folder, as if from earlier days, until that has so many.
func fillWithReports(t *testing.T, s *rig.Server, count int) {
	saved, err := filepath.Glob(filepath.Join(s.StallDir, "stall-*.json"))
	if err != nil || len(saved) == 0 {
		t.Fatalf("the folder has the reports %q (%v)", saved, err)
	}
	text, err := os.ReadFile(saved[0])
	check(t, err)
	stalls, err := report.ParseStalls(text)
	check(t, err)
	stall := stalls[0]
	for range count - len(saved) {
		stall.Time = stall.Time.Add(-24 * time.Hour)
		stall.ID = stall.Time.UTC().Format("20060102T150405.000Z-1")
		text, err := json.Marshal(stall)
		check(t, err)
		check(t, os.WriteFile(filepath.Join(s.StallDir, "stall-"+stall.ID+".json"), text, 0o644))
	}
}
