package observe

import (
	"net/http"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/lockstep/lockstep/e2e/internal/rig"
	"github.com/lockstep/lockstep/internal/modeltest"
)

func TestPage(t *testing.T) {
	b := openBrowser(t)
	t.Run("a stall stands out on its rank's lane", func(t *testing.T) {
		b.t, b.requested = t, nil
		s := rig.Serve(t, tiny(t), drill)
		b.visit(s.URL)
		b.await("#health", "serving")
		b.await("#stalls", "none")
		s.InTurn(pastTheDrill)
		b.await("#stalls", verdict)
		b.await(".timeline .on-stopped", "stopped in layer 2, MLP all-reduce")
		b.await("#tiles", "40 generated")
		b.await(".group .heading", "breaker closed")
		for expression, want := range map[string]string{
			`[...document.querySelectorAll(".timeline rect.stopped")].map(r => r.dataset.rank)`:    "1",
			`[...document.querySelectorAll(".timeline rect.held")].map(r => r.dataset.rank)`:       "0",
			`document.querySelector(".timeline rect.stopped").getBoundingClientRect().width > 200`: "true",
			`document.querySelectorAll(".timeline rect.compute").length > 40`:                      "true",
			`document.documentElement.scrollWidth <= document.documentElement.clientWidth`:         "true",
		} {
			if got := b.eval(expression); got != want {
				t.Errorf("%s is %q, want %q", expression, got, want)
			}
		}

		s.InTurn(pastTheDrill.With(rig.Request{"max_tokens": 120}))
		b.await("#tiles", "160 generated")
		rig.Eventually(t, rig.Patience, "the stall has left the timeline", func() bool { return b.text(".on-stopped") == "" })
		b.click("#stalls summary")
		b.click("#stalls button")
		b.await(".timeline .on-stopped", "stopped in layer 2")

		const background = "getComputedStyle(document.body).backgroundColor"
		b.prefer("dark")
		dark := b.eval(background)
		if b.prefer("light"); b.eval(background) == dark {
			t.Errorf("light and dark both have the background %s", dark)
		}
		rig.Signal(t, s.PID, syscall.SIGKILL)
		b.await("#problem", "not reachable")
		b.checkSelfContained(s.URL)
		b.visit("about:blank")
	})
	t.Run("it asks for the key, and a name stays text", func(t *testing.T) {
		b.t, b.requested = t, nil
		const name = "<img/src=x/onerror=alert(1)>"
		s := &rig.Server{Process: rig.Start(t, rig.Binary, "serve", tiny(t), "--port", "0", "--api-key", "clé", "--served-model-name", name, "--local-workers", "0")}
		s.URL = s.Await(`listening\W+url\W+(http://\S+)`)[1]
		enter := func(key string) {
			b.eval(`(document.getElementById("key").value = "` + key + `", document.querySelector("#login button").click())`)
		}
		b.visit(s.URL)
		b.await("#login", "API key")
		if text := b.text("body"); strings.Contains(text, name) || strings.Contains(text, "refused") {
			t.Errorf("with no key the page says %s", text)
		}
		enter("wrong")
		b.await("#login", "refused that key")
		enter("clé")
		b.await("#model", name)
		b.await("#problem", "waiting for workers")
		b.await("#workers", "lockstep worker --nats")
		b.screenshot("waiting")
		b.checkSelfContained(s.URL)
	})
}

// TestPictureOfADrill makes docs/status-page.png.
func TestPictureOfADrill(t *testing.T) {
	if os.Getenv("LOCKSTEP_TEST_SCREENSHOTS") == "" {
		t.Skip("set LOCKSTEP_TEST_SCREENSHOTS to a folder")
	}
	b := openBrowser(t)
	s := &rig.Server{Client: http.DefaultClient, Process: rig.Start(t, rig.Binary, "serve", modeltest.SmolLMName, "--port", "0", "-q", "q8_0", "-tp", "2",
		"--served-model-name", modeltest.SmolLMName, rig.ModelName, "--stall-dir", t.TempDir(), "--override-generation-config", `{"temperature":0}`,
		"--inject", "rank=1,step=150,layer=7,phase=mlp-allreduce")}
	s.URL = s.Await(`listening\W+url\W+(http://\S+)`)[1]
	s.AwaitReady()
	b.visit(s.URL)
	b.await("#health", "serving")
	b.say("In one sentence, what is a lighthouse for?")
	b.await(".turn .why", "went to")
	s.Background(slices.Repeat([]rig.Request{{"prompt": "Once upon a time", "max_tokens": 1000, "ignore_eos": true, "temperature": 0.5}}, 3)...)
	b.await("#stalls", "stopped in step 150")
	b.await("#requests", "waiting for rank 1")
	rig.Eventually(t, rig.Patience, "the streams have resumed", func() bool { return s.Status().Totals.Steps > 175 })
	b.eval("refresh()")
	time.Sleep(100 * time.Millisecond)
	b.eval("(refresh = () => {}, polls++, clearTimeout(timer))")
	b.screenshot("status-page")
	b.prefer("dark")
	b.screenshot("status-page-dark")
}
