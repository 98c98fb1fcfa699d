package collective

import (
	"context"
	"errors"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lockstep/lockstep/internal/fault"
	"github.com/lockstep/lockstep/internal/layout"
	"github.com/lockstep/lockstep/internal/wire"
)

func ringsTo(p *Peers, peer int) *rings { return p.links.byRank[peer].stream.(*rings) }

func TestOnlyRanksThatAreBothToldToShareMemoryDo(t *testing.T) {
	group := must(linkGroup(t, []bool{true, false, true}, "secret", "secret", "secret"))
	for rank, want := range []int{1, 0, 1} {
		if shared, whyNot := group[rank].SharedMemory(); len(shared) != want || len(whyNot) != 0 {
			t.Errorf("rank %d shares memory with %v, and not with %v", rank, shared, whyNot)
		}
	}
}

// A sleeper also looks every few milliseconds, so a lost wake-up would show only as slowness.
func TestSleepingRankIsWokenByDataAndByRoom(t *testing.T) {
	group := must(linkGroup(t, []bool{true, true}, "secret", "secret"))
	writer, reader := ringsTo(group[0], 1), ringsTo(group[1], 0)
	wakes := func(sleeper *rings, move func(head, data []byte) (int, error)) {
		t.Helper()
		polled := []unix.PollFd{sleeper.watch(true, true)}
		_, _ = unix.Poll(polled, 0)
		before := polled[0].Revents
		moved := must(move(nil, []byte{1}))
		_, _ = unix.Poll(polled, 0)
		if before != 0 || moved != 1 || polled[0].Revents != unix.POLLIN {
			t.Errorf("the events were %d before a move of %d bytes, and %d after", before, moved, polled[0].Revents)
		}
	}
	for range 2 {
		wakes(reader, writer.write)
		wakes(writer, reader.read)
	}
}

func TestDamagedRingIsALostLink(t *testing.T) {
	group := must(linkGroup(t, []bool{true, true}, "secret", "secret"))
	ringsTo(group[0], 1).out.written.Store(1 << 40)
	for _, err := range []error{
		group[0].Exchange(t.Context(), allReduce, only(1, 4), nil, true, ""),
		group[1].Exchange(t.Context(), allReduce, nil, only(0, 4), true, ""),
	} {
		if !errors.Is(err, fault.LinkLost) {
			t.Errorf("got %v", err)
		}
	}
}

func listenForTest(t *testing.T) (socketName, *net.UnixListener) {
	name := newSocketName()
	listener := must(listenNearby(name))
	t.Cleanup(func() { _ = listener.Close() })
	return name, listener
}

func TestMemoryWithoutTheProofIsPassedOver(t *testing.T) {
	name, listener := listenForTest(t)
	stranger := must(offerMemory(name, pass{1}, stageMemoryBytes))
	defer stranger.close()
	peer := must(offerMemory(name, pass{2}, stageMemoryBytes))
	defer peer.close()
	must(stranger.write(nil, []byte("no")))
	must(peer.write(nil, []byte("ok")))

	own := must(acceptMemory(listener, time.Now().Add(time.Minute), pass{2}, stageMemoryBytes))
	defer own.close()
	got := make([]byte, 2)
	if _, err := own.read(nil, got); err != nil || string(got) != "ok" {
		t.Errorf("read %q (%v)", got, err)
	}
}

// The higher rank cannot know that its offer was refused, as when it is in a user namespace that hides the other's user.
func TestRefusedMemoryLeavesTimeToAgreeOnTCP(t *testing.T) {
	deadline := time.Now().Add(time.Minute)
	ctx, cancel := context.WithDeadline(t.Context(), deadline)
	defer cancel()
	pair := layout.Layout{Stages: 1, Tensor: 2, Sequence: 1}
	lowerEnd, higherEnd := net.Pipe()
	attempts := []*sharing{
		{assignment: &wire.Assignment{Layout: pair, Rank: 0, LinkSecret: []byte("one")}, peer: 1, link: lowerEnd},
		{assignment: &wire.Assignment{Layout: pair, Rank: 1, LinkSecret: []byte("another")}, peer: 0, link: higherEnd},
	}
	var trying sync.WaitGroup
	for rank, attempt := range attempts {
		trying.Go(func() {
			if _, err := attempt.try(ctx); err == nil || attempt.linkErr != nil {
				t.Errorf("rank %d shares no memory because of %v, and its link has the error %v", rank, err, attempt.linkErr)
			}
		})
	}
	trying.Wait()
	if time.Now().After(deadline) {
		t.Error("the attempt has used up the link's time")
	}
}

func TestMemoryThatCouldEndBeforeItsRingsIsRefused(t *testing.T) {
	unsealed := must(unix.MemfdCreate("test", unix.MFD_CLOEXEC))
	if err := unix.Ftruncate(unsealed, stageMemoryBytes); err != nil {
		t.Fatal(err)
	}
	short := must(createMemory(stageMemoryBytes / 2))
	if unix.Ftruncate(short, 0) == nil {
		t.Error("shared memory can be shrunk")
	}
	for _, fd := range []int{unsealed, short} {
		if _, err := mapRings(nil, fd, stageMemoryBytes, true); err == nil || !strings.Contains(err.Error(), "not sealed at") {
			t.Errorf("got %v", err)
		}
		_ = unix.Close(fd)
	}
}
