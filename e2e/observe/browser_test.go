package observe

import (
	"bufio"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/lockstep/lockstep/e2e/internal/rig"
)

// browser is one tab of headless Chromium, driven by the DevTools protocol over a pipe.
type browser struct {
	t        *testing.T
	commands *os.File
	replies  *os.File
	reader   *bufio.Reader
	session  string
	lastID   int

	errors    []string // uncaught exceptions, and what the page's policy blocked
	requested []string
}

const desktopWidth, phoneWidth = 1160, 390

type object = map[string]any

func openBrowser(t *testing.T) *browser {
	t.Helper()
	cmd := exec.Command(rig.Need(t, "chromium"), "--headless", "--no-sandbox", "--disable-gpu", "--hide-scrollbars", "--no-first-run",
		"--disable-background-networking", "--disable-component-update", "--no-proxy-server",
		"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--remote-debugging-pipe")
	itsInput, commands, err := os.Pipe()
	check(t, err)
	replies, itsOutput, err := os.Pipe()
	check(t, err)
	profile, err := os.MkdirTemp("", "chromium") // not t.TempDir, whose removal fails the test if a helper process still writes
	check(t, err)
	cmd.Args, cmd.ExtraFiles = append(cmd.Args, "--user-data-dir="+profile), []*os.File{itsInput, itsOutput}
	check(t, cmd.Start())
	itsInput.Close()
	itsOutput.Close()
	t.Cleanup(func() {
		commands.Close() // which makes it leave
		defer time.AfterFunc(5*time.Second, func() { _ = cmd.Process.Kill() }).Stop()
		_ = cmd.Wait()
		replies.Close()
		_ = os.RemoveAll(profile)
	})
	b := &browser{t: t, commands: commands, replies: replies, reader: bufio.NewReader(replies)}
	var tab struct{ TargetID, SessionID string }
	b.call("Target.createTarget", object{"url": "about:blank"}, &tab)
	b.call("Target.attachToTarget", object{"targetId": tab.TargetID, "flatten": true}, &tab)
	b.session = tab.SessionID
	for _, domain := range []string{"Runtime", "Log", "Network"} {
		b.call(domain+".enable", object{}, nil)
	}
	b.resize(desktopWidth)
	return b
}

func (b *browser) call(method string, params object, result any) {
	b.t.Helper()
	b.lastID++
	command := object{"id": b.lastID, "method": method, "params": params}
	if b.session != "" {
		command["sessionId"] = b.session
	}
	text, err := json.Marshal(command)
	check(b.t, err)
	_, err = b.commands.Write(append(text, 0))
	check(b.t, err)
	check(b.t, b.replies.SetReadDeadline(time.Now().Add(rig.Patience)))
	for {
		text, err := b.reader.ReadBytes(0)
		check(b.t, err)
		var message struct {
			ID            int
			Method        string
			Result, Error json.RawMessage
			Params        struct {
				Request struct{ URL string }
				Entry   struct{ Source string }
			}
		}
		check(b.t, json.Unmarshal(text[:len(text)-1], &message))
		switch {
		case message.Method == "Runtime.exceptionThrown" || message.Params.Entry.Source == "security":
			b.errors = append(b.errors, string(text))
		case message.Method == "Network.requestWillBeSent":
			b.requested = append(b.requested, message.Params.Request.URL)
		case message.ID != b.lastID:
		case message.Error != nil:
			b.t.Fatalf("%s: %s", method, message.Error)
		case result == nil:
			return
		default:
			check(b.t, json.Unmarshal(message.Result, result))
			return
		}
	}
}

func (b *browser) visit(url string) { b.call("Page.navigate", object{"url": url}, nil) }

// eval gives an expression's value as text, which is empty if it throws.
func (b *browser) eval(expression string) string {
	b.t.Helper()
	var reply struct{ Result struct{ Value string } }
	b.call("Runtime.evaluate", object{"expression": "String(" + expression + ")", "returnByValue": true}, &reply)
	return reply.Result.Value
}

// text is what a reader sees of the first element that matches.
func (b *browser) text(selector string) string {
	b.t.Helper()
	return b.eval("(e => e.checkVisibility() ? e.innerText ?? e.textContent : '')(document.querySelector(" + strconv.Quote(selector) + "))")
}

func (b *browser) await(selector, want string) {
	b.t.Helper()
	for deadline := time.Now().Add(rig.Patience); !strings.Contains(b.text(selector), want); time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) || len(b.errors) > 0 {
			b.t.Fatalf("%s does not show %q; errors: %q; the page says:\n%s", selector, want, b.errors, b.text("body"))
		}
	}
}

// want fails the test unless an expression has this value.
func (b *browser) want(expression, value string) {
	b.t.Helper()
	if got := b.eval(expression); got != value {
		b.t.Errorf("%s is %q, want %q", expression, got, value)
	}
}

// click presses the mouse on the first element that matches, which must be one that a user can reach.
func (b *browser) click(selector string) {
	b.t.Helper()
	var x, y float64
	center := b.eval(`(e => (e.scrollIntoView({block: "center"}), e = e.getBoundingClientRect(), (e.x + e.width/2) + " " + (e.y + e.height/2)))` +
		`(document.querySelector(` + strconv.Quote(selector) + `))`)
	if _, err := fmt.Sscan(center, &x, &y); err != nil {
		b.t.Fatalf("there is no %s to click; the page says:\n%s", selector, b.text("body"))
	}
	for _, kind := range []string{"mousePressed", "mouseReleased"} {
		b.call("Input.dispatchMouseEvent", object{"type": kind, "x": x, "y": y, "button": "left", "clickCount": 1}, nil)
	}
}

// say types a text into the chat box, and presses Enter.
func (b *browser) say(text string) {
	b.t.Helper()
	b.click("#chat-text")
	b.call("Input.insertText", object{"text": text}, nil)
	b.call("Input.dispatchKeyEvent", object{"type": "keyDown", "key": "Enter", "windowsVirtualKeyCode": 13}, nil)
}

func (b *browser) resize(width int) {
	b.call("Emulation.setDeviceMetricsOverride", object{"width": width, "height": 700, "deviceScaleFactor": 1, "mobile": width == phoneWidth}, nil)
}

func (b *browser) prefer(scheme string) {
	b.call("Emulation.setEmulatedMedia", object{"features": []object{{"name": "prefers-color-scheme", "value": scheme}}}, nil)
}

// checkSelfContained fails if a script has thrown, or the page has asked for anything from elsewhere.
func (b *browser) checkSelfContained(origin string) {
	b.t.Helper()
	for _, text := range b.errors {
		b.t.Errorf("the browser reports %s", text)
	}
	for _, url := range b.requested {
		if !strings.HasPrefix(url, origin) && !strings.HasPrefix(url, "data:") {
			b.t.Errorf("the page asked for %s", url)
		}
	}
}

// screenshot saves the whole page, if LOCKSTEP_TEST_SCREENSHOTS names a folder.
func (b *browser) screenshot(name string) {
	b.t.Helper()
	dir := os.Getenv("LOCKSTEP_TEST_SCREENSHOTS")
	if dir == "" {
		return
	}
	var layout struct{ CSSContentSize object }
	b.call("Page.getLayoutMetrics", object{}, &layout)
	layout.CSSContentSize["scale"] = 1
	var image struct{ Data []byte }
	b.call("Page.captureScreenshot", object{"clip": layout.CSSContentSize, "captureBeyondViewport": true}, &image)
	check(b.t, os.WriteFile(filepath.Join(dir, name+".png"), image.Data, 0o644))
}
