package awake

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

func TestDeadlineCountsOnlyTimeAwake(t *testing.T) {
	const second, never = time.Second, time.Duration(-1)
	in := func(d *deadline, wait time.Duration) { _ = d.set(time.Now().Add(wait)) }
	// Nobody reads the clock while a case runs, so its sleeps are pauses, each of which counts as 250 ms.
	for name, c := range map[string]struct {
		run  func(d *deadline)
		want []time.Duration // when the real deadline was set, or never for clearing it
	}{
		"without a pause it is on time": {func(d *deadline) { in(d, 10*second) }, []time.Duration{10 * second}},
		"a pause up to the deadline": {func(d *deadline) {
			in(d, 10*second)
			time.Sleep(10 * second)
		}, []time.Duration{19750 * time.Millisecond}},
		"a pause before it is set": {func(d *deadline) {
			due := time.Now().Add(10 * second)
			time.Sleep(20 * second)
			_ = d.set(due)
		}, []time.Duration{21 * second}},
		"a later one replaces it":  {func(d *deadline) { in(d, 2*second); in(d, 5*second) }, []time.Duration{5 * second}},
		"zero clears it":           {func(d *deadline) { in(d, 2*second); _ = d.set(time.Time{}) }, nil},
		"nothing follows the stop": {func(d *deadline) { in(d, 2*second); d.stop(); in(d, 2*second) }, nil},
		"an interruption is at once, and the next deadline undoes it": {func(d *deadline) {
			_ = d.set(time.Unix(1, 0))
			in(d, 2*second)
		}, []time.Duration{0, never, 2 * second}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var clock Clock
				var got []time.Duration
				start := time.Now()
				d := clock.newDeadline(func(real time.Time) error {
					if real.IsZero() {
						got = append(got, never)
					} else {
						got = append(got, time.Since(start))
					}
					return nil
				})
				for c.run(d); time.Since(start) < time.Minute; time.Sleep(200 * time.Millisecond) {
					clock.Now()
				}
				if d.stop(); !slices.Equal(got, c.want) {
					t.Errorf("got %v, want %v", got, c.want)
				}
			})
		})
	}
}

func TestSilentClientIsDroppedButNotForAPause(t *testing.T) {
	waits := map[string]func(http.ResponseWriter, *http.Request, time.Time) error{
		"sends no body": func(w http.ResponseWriter, r *http.Request, due time.Time) error {
			if err := http.NewResponseController(w).SetReadDeadline(due); err != nil {
				return err
			}
			_, err := io.ReadAll(r.Body)
			return err
		},
		"reads no answer": func(w http.ResponseWriter, _ *http.Request, due time.Time) error {
			err := http.NewResponseController(w).SetWriteDeadline(due)
			for piece := make([]byte, 1<<16); err == nil; {
				_, err = w.Write(piece)
			}
			return err
		},
	}
	for name, wait := range waits {
		for _, version := range []int{1, 2} {
			t.Run(fmt.Sprintf("HTTP %d %s", version, name), func(t *testing.T) {
				t.Parallel()
				// Only the deadline's own checks read this clock, so each finds a pause, and one second lasts 2.5.
				var clock Clock
				ended := make(chan struct{})
				server := httptest.NewUnstartedServer(clock.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
					defer close(ended)
					start := clock.Now()
					err := wait(w, r, time.Now().Add(time.Second))
					counted := clock.Now().Sub(start)
					if !errors.Is(err, os.ErrDeadlineExceeded) || counted < time.Second || r.ProtoMajor != version {
						t.Errorf("%s: %v when the clock had counted %v", r.Proto, err, counted)
					}
				})))
				server.Listener, server.EnableHTTP2 = clock.Listener(server.Listener), version == 2
				server.StartTLS()
				defer server.Close()
				var body io.Reader
				if name == "sends no body" {
					silence, sender := io.Pipe()
					go func() { <-ended; sender.Close() }()
					body = silence
				}
				if response, err := server.Client().Post(server.URL, "", body); err == nil {
					defer response.Body.Close()
				}
				select {
				case <-ended:
				case <-time.After(time.Minute):
					t.Error("the client was never dropped")
				}
			})
		}
	}
}
