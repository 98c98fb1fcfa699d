package collective

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/lockstep/lockstep/internal/wire"
)

const (
	linkTimeout = 1500 * time.Millisecond
	// Connections that have not yet shown a pass. Past this, new ones are closed.
	maxGreeting = 128
)

// pass admits one rank to another for one epoch. Its secret comes with the assignment, over NATS.
type pass [sha256.Size]byte

func passFor(a *wire.Assignment, from, to int) pass {
	mac := hmac.New(sha256.New, a.LinkSecret)
	_, _ = fmt.Fprintf(mac, "%d %d %d", a.Epoch, from, to)
	return pass(mac.Sum(nil))
}

// Listener accepts direct links for a worker, across epochs. A connection that is closed without a word
// is the coordinator telling a frozen process from an unreachable one.
type Listener struct {
	listener net.Listener
	running  sync.WaitGroup

	mu       sync.Mutex
	expected map[pass]chan net.Conn
}

// Listen accepts links at HOST:PORT.
func Listen(address string) (*Listener, error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("%w: choose another address with --link-listen", err)
	}
	l := &Listener{listener: listener, expected: map[pass]chan net.Conn{}}
	l.running.Go(l.accept)
	return l, nil
}

// Addr is where it listens.
func (l *Listener) Addr() netip.AddrPort { return l.listener.Addr().(*net.TCPAddr).AddrPort() }

// Close stops accepting.
func (l *Listener) Close() {
	_ = l.listener.Close()
	l.running.Wait()
}

func (l *Listener) accept() {
	greeting := make(chan struct{}, maxGreeting)
	for {
		conn, err := l.listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			time.Sleep(retryInterval)
			continue
		}
		select {
		case greeting <- struct{}{}:
			l.running.Go(func() {
				if !l.admit(conn) {
					_ = conn.Close()
				}
				<-greeting
			})
		default:
			_ = conn.Close()
		}
	}
}

func (l *Listener) admit(conn net.Conn) bool {
	var shown pass
	_ = conn.SetDeadline(time.Now().Add(linkTimeout))
	if _, err := io.ReadFull(conn, shown[:]); err != nil {
		return false
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	arrival, ok := l.expected[shown]
	if ok {
		delete(l.expected, shown)
		arrival <- conn
	}
	return ok
}

// Link connects to every other rank, or says why it cannot. Until then only NATS carries collectives.
func (p *Peers) Link(ctx context.Context, l *Listener, a *wire.Assignment) error {
	ctx, cancel := context.WithTimeout(ctx, linkTimeout)
	defer cancel()
	linked := &links{tracker: p.tracker, byRank: make([]link, len(p.peers))}
	var group errgroup.Group
	for r := range linked.byRank {
		if r == a.Rank {
			continue
		}
		group.Go(func() error {
			connect := l.await
			if dials(a.LinkAddresses, a.Rank, r) {
				connect = dial
			}
			conn, err := connect(ctx, a, r)
			if err == nil {
				err = linked.byRank[r].open(ctx, conn, a, r)
			}
			if err != nil {
				return fmt.Errorf("no direct link between rank %d at %s and rank %d at %s: %w",
					a.Rank, a.LinkAddresses[a.Rank], r, a.LinkAddresses[r], err)
			}
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		linked.close()
		return err
	}
	p.links = linked
	return nil
}

// open gives the link its stream, which is shared memory if the two ranks can have that, and else the connection.
func (k *link) open(ctx context.Context, conn net.Conn, a *wire.Assignment, peer int) error {
	defer conn.Close()
	if mayShare(a, peer) {
		attempt := sharing{assignment: a, peer: peer, link: conn}
		shared, err := attempt.try(ctx)
		if err == nil {
			k.stream = shared
			return attempt.linkErr
		}
		if attempt.linkErr != nil {
			return attempt.linkErr
		}
		k.whyNotShared = err
	}
	overTCP, err := detach(conn)
	if err == nil {
		k.stream = overTCP
	}
	return err
}

// SharedMemory lists the ranks whose links go through shared memory. For those that were tried in vain, it has the reasons.
func (p *Peers) SharedMemory() (ranks []int, whyNot map[int]error) {
	if p.links == nil {
		return nil, nil
	}
	whyNot = map[int]error{}
	for r := range p.links.byRank {
		k := &p.links.byRank[r]
		if _, isShared := k.stream.(*rings); isShared {
			ranks = append(ranks, r)
		} else if k.whyNotShared != nil {
			whyNot[r] = k.whyNotShared
		}
	}
	return ranks, whyNot
}

// dials picks the side that connects. A rank on loopback, as the coordinator's children are, can reach
// a rank on another host but cannot be reached by it.
func dials(addresses []string, from, to int) bool {
	onLoopback := func(rank int) bool {
		address, _ := netip.ParseAddrPort(addresses[rank])
		return address.Addr().IsLoopback()
	}
	if onLoopback(from) != onLoopback(to) {
		return onLoopback(from)
	}
	return from < to
}

// dial tries until ctx ends, because the peer may not have its assignment yet.
func dial(ctx context.Context, a *wire.Assignment, to int) (net.Conn, error) {
	for {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", a.LinkAddresses[to])
		if err == nil {
			if err = greet(ctx, conn, passFor(a, a.Rank, to), passFor(a, to, a.Rank)); err == nil {
				return conn, nil
			}
			_ = conn.Close()
		}
		select {
		case <-time.After(retryInterval):
		case <-ctx.Done():
			return nil, err
		}
	}
}

func greet(ctx context.Context, conn net.Conn, own, peers pass) error {
	defer context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Now()) })()
	if _, err := conn.Write(own[:]); err != nil {
		return err
	}
	var answer pass
	if _, err := io.ReadFull(conn, answer[:]); err != nil || !hmac.Equal(answer[:], peers[:]) {
		return errors.New("what listens there is not that rank")
	}
	return nil
}

func (l *Listener) await(ctx context.Context, a *wire.Assignment, from int) (net.Conn, error) {
	expected, arrival := passFor(a, from, a.Rank), make(chan net.Conn, 1)
	l.mu.Lock()
	l.expected[expected] = arrival
	l.mu.Unlock()
	select {
	case conn := <-arrival:
		own := passFor(a, a.Rank, from)
		if _, err := conn.Write(own[:]); err != nil {
			return nil, errors.Join(err, conn.Close())
		}
		return conn, nil
	case <-ctx.Done():
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.expected, expected)
		if len(arrival) > 0 {
			_ = (<-arrival).Close()
		}
		return nil, errors.New("it did not connect in time")
	}
}
