package budget_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lockstep/lockstep/coordinator/internal/budget"
)

const limit = 64 << 20

// fill opens accounts of one size until one is refused, and returns how many were not.
func fill(t *testing.T, b *budget.Budget, bytes int64) int {
	t.Helper()
	for count := 0; ; count++ {
		err := b.Open().Reserve(bytes, "a test")
		if err == nil {
			continue
		}
		if refusal, _ := errors.AsType[*budget.Refusal](err); refusal.Never {
			t.Fatal(err)
		}
		return count
	}
}

func TestCostlyRequestsLeaveRoomForSmallOnes(t *testing.T) {
	b := budget.New(limit)
	costly := fill(t, b, 1<<20)
	small := fill(t, b, 128<<10)
	want := budget.Usage{Limit: limit, InUse: limit / 8 * 7, Peak: limit / 8 * 7, Refusals: 2}
	if got := b.Usage(); costly != 16 || small != 96 || got != want {
		t.Errorf("admitted %d costly and %d small requests, with %+v", costly, small, got)
	}
}

func TestARequestThatCannotFitIsToldTheLimitAndTheFlag(t *testing.T) {
	a := budget.New(limit).Open()
	if err := a.Reserve(a.Most(), "its prompt"); err != nil {
		t.Fatal(err)
	}
	refusal, _ := errors.AsType[*budget.Refusal](a.Reserve(1<<20, "its reply"))
	for _, want := range []string{"34.0 MiB", "its reply", "limit of 32.0 MiB", "--request-memory-bytes"} {
		if !refusal.Never || !strings.Contains(refusal.Error(), want) {
			t.Errorf("%+v lacks %q", refusal, want)
		}
	}
}

func TestGrowthNeverFailsButStopsAdmission(t *testing.T) {
	b := budget.New(limit)
	a := b.Open()
	a.Grow(limit)
	if fill(t, b, 1) != 0 {
		t.Error("an overdrawn budget admitted a request")
	}
	if err := b.Arrive("a connection", func() {}).Add(1 << 10); err != nil {
		t.Errorf("a health check could not connect: %v", err)
	}
	a.Close()
	if got := b.Usage().InUse; got != 2<<10 {
		t.Errorf("%d bytes are in use", got)
	}
}

func TestArrivalsEvictTheLongestSilent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := budget.New(limit)
		var evicted []int
		var uploads []*budget.Arrival
		arrive := func(bytes int64) error {
			index := len(uploads)
			uploads = append(uploads, b.Arrive("its body", func() { evicted = append(evicted, index) }))
			return uploads[index].Add(bytes)
		}
		if err := errors.Join(arrive(2<<20), arrive(2<<20), arrive(4<<20), uploads[0].Add(0)); err != nil {
			t.Fatal(err)
		}
		if arrive(2<<20) == nil {
			t.Error("a large upload evicted one that is under way")
		}
		if err := arrive(1 << 10); err != nil {
			t.Errorf("a small upload was locked out: %v", err)
		}
		time.Sleep(2 * time.Second)
		if err := arrive(4 << 20); err != nil {
			t.Errorf("a large upload was locked out by stalled ones: %v", err)
		}
		if fmt.Sprint(evicted) != "[1 2]" || uploads[1].Add(1) == nil || b.Usage().Peak != limit/4 {
			t.Errorf("evicted %v, with %+v", evicted, b.Usage())
		}
	})
}

func TestUnfinishedHeadsAreBoundedAndLockNobodyOut(t *testing.T) {
	b := budget.New(budget.MinBytes)
	server := httptest.NewUnstartedServer(http.NotFoundHandler())
	server.Listener = b.Listener(server.Listener)
	server.Config.ConnState = budget.ConnState
	server.Start()
	defer server.Close()
	var first net.Conn
	for range 200 {
		conn, err := net.Dial("tcp", server.Listener.Addr().String())
		if err != nil {
			t.Fatal(err)
		}
		defer conn.Close()
		if first == nil {
			first = conn
		}
		_, _ = io.WriteString(conn, "GET / HTTP/1.1\r\nHost: a\r\n") // it may have been evicted already
	}
	_ = first.SetReadDeadline(time.Now().Add(time.Minute))
	if _, err := io.ReadAll(first); err != nil && strings.Contains(err.Error(), "timeout") {
		t.Error("the oldest connection was kept")
	}
	answer, err := server.Client().Get(server.URL)
	if err != nil {
		t.Fatal(err)
	}
	answer.Body.Close()
	if peak := b.Usage().Peak; peak > budget.MinBytes/4 {
		t.Errorf("connections held %d bytes", peak)
	}
}

func TestIdleConnectionOutlastsLargeUploads(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := budget.New(limit)
		var evicted []string
		arrive := func(name string, bytes int64) {
			if err := b.Arrive(name, func() { evicted = append(evicted, name) }).Add(bytes); err != nil {
				t.Fatal(err)
			}
		}
		arrive("idle", 1<<10)
		arrive("upload", limit/8-1<<10)
		arrive("new", 1<<10)
		if fmt.Sprint(evicted) != "[upload]" {
			t.Errorf("evicted %v", evicted)
		}
	})
}

// holders opens so many accounts of one size. A test leaves them open after a refusal, as a handler that is not scheduled does.
func holders(t *testing.T, b *budget.Budget, count int, bytes int64) (accounts []*budget.Account) {
	t.Helper()
	for i := range count {
		accounts = append(accounts, b.Open())
		if err := accounts[i].Reserve(bytes, "its body"); err != nil {
			t.Fatal(err)
		}
	}
	return accounts
}

func TestOfAccountsThatGrowTogetherOneGetsThrough(t *testing.T) {
	for name, c := range map[string]struct {
		grow         func(*budget.Account, int64, string) error
		count        int
		bytes, extra int64
	}{
		"costly requests": {(*budget.Account).Reserve, 8, 2 << 20, 14 << 20},
		"small requests":  {(*budget.Account).Reserve, 112, 256 << 10, 15 << 20},
		"replies":         {(*budget.Account).Extend, 8, 2 << 20, 14 << 20},
	} {
		b := budget.New(limit)
		accounts := holders(t, b, c.count, c.bytes)
		served := 0
		for _, a := range accounts {
			if c.grow(a, c.extra, "a test") == nil {
				served++
			}
		}
		for _, a := range accounts {
			a.Release(c.bytes)
			a.Close()
		}
		if usage := b.Usage(); served != 1 || usage.InUse != 0 || usage.Peak > limit || fill(t, b, 1<<20) != 16 {
			t.Errorf("%s: %d got through, with %+v", name, served, usage)
		}
	}
}

func TestRefusedRepliesStayChargedAndWithinTheBudget(t *testing.T) {
	b := budget.New(limit)
	for _, a := range holders(t, b, 10, 1<<10) {
		for a.Extend(1<<20, "its reply") == nil {
		}
	}
	if usage := b.Usage(); usage.InUse < limit/8*7 || usage.Peak > limit {
		t.Errorf("got %+v", usage)
	}
}

func TestRepliesGrowWhenCostlyRequestsAreRefused(t *testing.T) {
	b := budget.New(limit)
	reply := holders(t, b, 1, 1<<20)[0]
	fill(t, b, 1<<20)
	if err := reply.Extend(2<<20, "its reply"); err != nil || fill(t, b, 128<<10) == 0 {
		t.Errorf("a reply got %v, with %+v", err, b.Usage())
	}
}

func TestAFloodOfBodiesLeavesRoomForThoseThatWaitForATurn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, cores := budget.New(limit), budget.NewCores(2)
		ctx, cancel := context.WithCancel(t.Context())
		var served atomic.Int64
		tokenize := func(a *budget.Account) {
			defer a.Close()
			if cores.Spend(ctx, a, budget.Cost{ScratchBytes: 12 << 20, IsSlow: true}, func() error { return nil }) == nil {
				served.Add(1)
			}
		}
		// The test takes every other turn, and meanwhile admits bodies until there is no room.
		_ = cores.Acquire(ctx) // The context has not ended.
		turns := make(chan struct{})
		for round := range 20 {
			for a := b.Open(); a.Reserve(2<<20, "its body") == nil; a = b.Open() {
				go tokenize(a)
				synctest.Wait()
				go func() { _ = cores.Do(ctx, func() { <-turns }) }()
				synctest.Wait()
			}
			if round == 0 {
				cores.Release()
			} else {
				turns <- struct{}{}
			}
			synctest.Wait()
		}
		cancel()
		close(turns)
		synctest.Wait()
		if served.Load() < 10 || fill(t, b, 1<<20) != 16 {
			t.Errorf("%d were served, with %+v", served.Load(), b.Usage())
		}
	})
}

func TestAnUploadFinishesInAFloodOfThem(t *testing.T) {
	const head, piece, size = 32 << 10, 64 << 10, 2 << 20
	synctest.Test(t, func(t *testing.T) {
		b := budget.New(limit)
		uploads, sent := make([]*budget.Arrival, 50), make([]int64, 50)
		for range 3 * size / piece {
			time.Sleep(100 * time.Millisecond)
			for i := range uploads {
				if uploads[i] == nil {
					uploads[i] = b.Arrive("its body", func() {})
					_ = uploads[i].Add(head) // The next one reports a refusal too.
				}
				sent[i] += piece
				if uploads[i].Add(piece) != nil {
					// Its client tries again at once, while the refused upload is still being discarded.
					uploads[i], sent[i] = nil, 0
				}
				if sent[i] == size && b.Usage().Peak <= limit/4 {
					return
				}
			}
		}
		t.Errorf("none finished within the budget: %+v", b.Usage())
	})
}

func TestOfUploadsThatComeTogetherOneFinishesAndNoneIsCutOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := budget.New(limit)
		var uploads []*budget.Arrival
		for range 10 {
			uploads = append(uploads, b.Arrive("its body", func() { t.Error("an upload was evicted") }))
		}
		for _, bytes := range []int64{32 << 10, 512 << 10, 7 << 20} {
			uploads = slices.DeleteFunc(uploads, func(a *budget.Arrival) bool { return a.Add(bytes) != nil })
		}
		if len(uploads) != 1 {
			t.Errorf("%d finished", len(uploads))
		}
	})
}
