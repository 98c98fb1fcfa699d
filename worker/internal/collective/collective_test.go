package collective

import (
	"context"
	"errors"
	"math"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/vmihailenco/msgpack/v5"

	"github.com/lockstep/lockstep/internal/fault"
	"github.com/lockstep/lockstep/internal/layout"
	"github.com/lockstep/lockstep/internal/wire"
	"github.com/lockstep/lockstep/transport"
	"github.com/lockstep/lockstep/worker/internal/track"
)

var allReduce = fault.Site{Step: 5, Layer: 2, Phase: fault.MLPAllReduce}

func must[Value any](value Value, err error) Value {
	if err != nil {
		panic(err)
	}
	return value
}

// together runs f for each rank at once.
func together(ranks int, f func(rank int) error) []error {
	errs := make([]error, ranks)
	var running sync.WaitGroup
	for rank := range ranks {
		running.Go(func() { errs[rank] = f(rank) })
	}
	running.Wait()
	return errs
}

// linkGroup joins a rank for each secret over a real NATS, and tries the direct links.
func linkGroup(t *testing.T, mayShareMemory []bool, secrets ...string) ([]*Peers, error) {
	server := must(transport.Serve("127.0.0.1:0", "token"))
	t.Cleanup(server.Close)
	var listeners []*Listener
	var addresses []string
	for range secrets {
		l := must(Listen("127.0.0.1:0"))
		t.Cleanup(l.Close)
		listeners, addresses = append(listeners, l), append(addresses, l.Addr().String())
	}
	group := make([]*Peers, len(secrets))
	return group, errors.Join(together(len(group), func(rank int) error {
		a := &wire.Assignment{
			Epoch: 1, Rank: rank, Layout: layout.Layout{Stages: 1, Tensor: len(group), Sequence: 1},
			LinkAddresses: addresses, LinkSecret: []byte(secrets[rank]), MayShareMemory: mayShareMemory,
		}
		conn := must(server.Dial(""))
		t.Cleanup(conn.Close)
		group[rank] = must(Join(conn, a, track.New(), func(err error) { t.Error(err) }))
		t.Cleanup(group[rank].Close)
		return errors.Join(conn.Flush(t.Context()), group[rank].Link(t.Context(), listeners[rank], a))
	})...)
}

func overEach(t *testing.T, ranks int, test func(t *testing.T, group []*Peers, direct bool)) {
	for _, way := range []string{"memory", "tcp", "nats"} {
		t.Run(way, func(t *testing.T) {
			group := must(linkGroup(t, slices.Repeat([]bool{way == "memory"}, ranks), slices.Repeat([]string{"secret"}, ranks)...))
			if shared, whyNot := group[0].SharedMemory(); (len(shared) == ranks-1) != (way == "memory" && runtime.GOOS == "linux") {
				t.Fatalf("rank 0 shares memory with %v, and not with %v", shared, whyNot)
			}
			test(t, group, way != "nats")
		})
	}
}

// only is a list of parts for two ranks, with one of n values for the rank given.
func only(rank, n int) [][]float32 {
	parts := make([][]float32, 2)
	parts[rank] = make([]float32, n)
	return parts
}

func TestAllToAllKeepsEveryBit(t *testing.T) {
	bits := func(from, to, i int) uint32 { return 0x7fc00000 + uint32(from<<20+to<<18+i) } // NaNs, each with its own payload
	overEach(t, 3, func(t *testing.T, group []*Peers, direct bool) {
		// The largest is more than sockets and rings hold, so ranks that only wrote would block each other.
		for _, n := range []int{1, 0, 1000, 2 << 20} {
			if err := errors.Join(together(3, func(rank int) error {
				out, in := make([][]float32, 3), make([][]float32, 3)
				for _, peer := range []int{(rank + 1) % 3, (rank + 2) % 3} {
					out[peer], in[peer] = make([]float32, n), make([]float32, n)
					for i := range n {
						out[peer][i] = math.Float32frombits(bits(rank, peer, i))
					}
				}
				err := group[rank].Exchange(t.Context(), allReduce, out, in, direct, "")
				for peer, values := range in {
					for i, value := range values {
						if math.Float32bits(value) != bits(peer, rank, i) {
							return errors.Join(err, errors.New("a value differs"))
						}
					}
				}
				if at, _ := group[rank].tracker.Report(); at.WaitingFor != fault.NoRank {
					return errors.New("it still says that it waits")
				}
				return err
			})...); err != nil {
				t.Fatalf("%d values: %v", n, err)
			}
		}
	})
}

func TestReceiverBlamesTheSender(t *testing.T) {
	send, receive := fault.Site{Step: 5, Layer: fault.NoLayer, Phase: fault.StageSend}, fault.Site{Step: 5, Layer: fault.NoLayer, Phase: fault.StageReceive}
	for name, c := range map[string]struct {
		sentAt, awaitedAt fault.Site
		values            int
		drill             wire.DrillAction
		want              error
	}{
		"a stage's send meets the next one's receive": {send, receive, 4, "", nil},
		"another collective":                          {allReduce, allReduce, 4, wire.Mismatch, fault.Mismatch},
		"another shape":                               {send, receive, 5, "", fault.Mismatch},
		"a lost part":                                 {allReduce, allReduce, 4, wire.Drop, fault.FrameLost},
	} {
		t.Run(name, func(t *testing.T) {
			overEach(t, 2, func(t *testing.T, group []*Peers, direct bool) {
				for _, drill := range []wire.DrillAction{c.drill, ""} {
					if err := group[0].Exchange(t.Context(), c.sentAt, only(1, c.values), nil, direct, drill); err != nil {
						t.Fatal(err)
					}
				}
				err := group[1].Exchange(t.Context(), c.awaitedAt, nil, only(0, 4), direct, "")
				if blamed, ok := errors.AsType[*fault.Error](err); !errors.Is(err, c.want) || ok && (blamed.Rank != 0 || blamed.Site != c.sentAt) {
					t.Errorf("got %v, want %v at %s", err, c.want, c.sentAt)
				}
			})
		})
	}
}

func TestWaitNamesItsPeerIsNoProgressAndEndsWithTheEpoch(t *testing.T) {
	overEach(t, 2, func(t *testing.T, group []*Peers, direct bool) {
		ctx, cancel := context.WithTimeout(t.Context(), 30*time.Millisecond)
		defer cancel()
		err := group[0].Exchange(ctx, allReduce, nil, only(1, 4), direct, "")
		if at, _ := group[0].tracker.Report(); !errors.Is(err, context.DeadlineExceeded) || at.WaitingFor != 1 || group[0].tracker.Moves() != 0 {
			t.Errorf("got %v, waiting for %d, after %d moves", err, at.WaitingFor, group[0].tracker.Moves())
		}
	})
}

func TestClosedLinkIsBlamedAtOnceAfterItsLastPart(t *testing.T) {
	overEach(t, 2, func(t *testing.T, group []*Peers, direct bool) {
		if !direct {
			return
		}
		if err := group[1].Exchange(t.Context(), allReduce, only(0, 4), nil, true, ""); err != nil {
			t.Fatal(err)
		}
		group[1].links.close()
		group[1].links = nil
		if err := group[0].Exchange(t.Context(), allReduce, nil, only(1, 4), true, ""); err != nil {
			t.Errorf("the part that was sent before is lost: %v", err)
		}
		for _, err := range []error{
			group[0].Exchange(t.Context(), allReduce, nil, only(1, 4), true, ""),
			group[0].Exchange(t.Context(), allReduce, only(1, 4<<20), nil, true, ""),
		} {
			if blamed, ok := errors.AsType[*fault.Error](err); !ok || blamed.Rank != 1 || blamed.Cause != fault.LinkLost {
				t.Errorf("got %v", err)
			}
		}
	})
}

func TestLinkNeedsTheEpochsSecret(t *testing.T) {
	group, err := linkGroup(t, nil, "secret", "another")
	if err == nil || !strings.Contains(err.Error(), "no direct link between rank 0") || group[0].links != nil || group[1].links != nil {
		t.Errorf("got %v", err)
	}
}

func TestPartIsAMsgpackMap(t *testing.T) {
	h := header{epoch: 1 << 41, from: 3, index: 7, site: fault.Site{Step: 5, Layer: fault.NoLayer, Phase: fault.Sample}, bytes: 2}
	encoded := h.encode()
	var read struct {
		Epoch uint64 `msgpack:"epoch"`
		Layer int    `msgpack:"layer"`
		Data  []byte `msgpack:"data"`
	}
	if err := msgpack.Unmarshal(append(encoded[:], "ab"...), &read); err != nil || read.Epoch != h.epoch || read.Layer != -1 || string(read.Data) != "ab" {
		t.Errorf("read %+v (%v)", read, err)
	}
	for i := range encoded {
		damaged := encoded
		damaged[i] ^= 0x40
		if h.verify(damaged[:]) == nil {
			t.Errorf("damage to byte %d goes unnoticed", i)
		}
	}
}
