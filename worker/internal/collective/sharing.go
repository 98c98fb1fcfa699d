package collective

import (
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/lockstep/lockstep/internal/wire"
)

// Two ranks that have a TCP link find out whether they can share memory by trying it:
//
//  1. The lower rank listens on an abstract Unix socket, and sends its random name over the link.
//  2. The higher rank connects to that name, which only works within one kernel and one network namespace.
//     It passes a file of memory over the socket, and says over the link whether it has.
//  3. The lower rank maps the memory, and says whether it has.
//
// Neither the socket nor the memory has a name in a file system, so both end with the two processes.

// The sizes of the memory of one pair of ranks.
const (
	// The ranks of a stage enter a collective together, so their rings only need to keep both copying.
	stageMemoryBytes = 512 << 10
	// A stage goes on to its next step before the stage after it has read this one, if the ring holds it.
	pipelineMemoryBytes = 8 << 20
)

// The memory is already on the socket when the higher rank says that it has passed it. If the lower rank refuses it,
// nothing else will come, and the rest of linkTimeout is needed to agree on TCP.
const acceptTimeout = linkTimeout / 3

// socketName is all zeros if the lower rank could not listen.
type socketName [16]byte

func newSocketName() (name socketName) {
	_, _ = rand.Read(name[:]) // It never fails.
	return name
}

func (n socketName) address() *net.UnixAddr {
	return &net.UnixAddr{Net: "unix", Name: fmt.Sprintf("@lockstep-%x", n[:])}
}

var errPeerDeclined = errors.New("the other rank could not reach or map the memory, as on another host or as another user")

// sharing is one rank's side of the attempt to share memory with one peer.
type sharing struct {
	assignment *wire.Assignment
	peer       int
	// link is the TCP connection, and linkErr its first error. After one, the two ranks may disagree on the outcome.
	link    net.Conn
	linkErr error
}

// mayShare reports whether both ranks know of shared memory, and are told to try it.
func mayShare(a *wire.Assignment, peer int) bool {
	return len(a.MayShareMemory) == a.Layout.Ranks() && a.MayShareMemory[a.Rank] && a.MayShareMemory[peer]
}

// try returns the rings, or why the two ranks go on without. It takes no longer than ctx's deadline.
func (s *sharing) try(ctx context.Context) (*rings, error) {
	deadline, _ := ctx.Deadline()
	s.linkErr = s.link.SetDeadline(deadline)
	defer context.AfterFunc(ctx, func() { _ = s.link.SetDeadline(time.Now()) })()
	if s.assignment.Rank < s.peer {
		return s.invite(deadline)
	}
	return s.answer()
}

// invite is the lower rank's side.
func (s *sharing) invite(deadline time.Time) (*rings, error) {
	name := newSocketName()
	listener, err := listenNearby(name)
	if err != nil {
		s.send(new(socketName)[:])
		return nil, err
	}
	defer listener.Close()
	s.send(name[:])
	if !s.hearsYes() {
		return nil, errPeerDeclined
	}
	if time.Until(deadline) > acceptTimeout {
		deadline = time.Now().Add(acceptTimeout)
	}
	shared, err := acceptMemory(listener, deadline, s.proof(name), s.memoryBytes())
	s.say(err == nil)
	return shared, err
}

// answer is the higher rank's side.
func (s *sharing) answer() (*rings, error) {
	var name socketName
	s.receive(name[:])
	if s.linkErr != nil || name == (socketName{}) {
		return nil, errPeerDeclined
	}
	shared, err := offerMemory(name, s.proof(name), s.memoryBytes())
	s.say(err == nil)
	if err != nil {
		return nil, err
	}
	if !s.hearsYes() {
		shared.close()
		return nil, errPeerDeclined
	}
	return shared, nil
}

// proof shows the epoch's secret. The socket's name alone shows nothing, since any process of the host can list it.
func (s *sharing) proof(name socketName) pass {
	mac := hmac.New(sha256.New, s.assignment.LinkSecret)
	mac.Write(name[:])
	return pass(mac.Sum(nil))
}

func (s *sharing) memoryBytes() int {
	l := s.assignment.Layout
	if apart := max(s.peer, s.assignment.Rank) - min(s.peer, s.assignment.Rank); apart == l.StageRanks(0).Len() {
		return pipelineMemoryBytes
	}
	return stageMemoryBytes
}

func (s *sharing) say(yes bool) {
	if yes {
		s.send([]byte{1})
	} else {
		s.send([]byte{0})
	}
}

func (s *sharing) hearsYes() bool {
	var word [1]byte
	s.receive(word[:])
	return s.linkErr == nil && word[0] == 1
}

func (s *sharing) send(message []byte) {
	if s.linkErr == nil {
		_, s.linkErr = s.link.Write(message)
	}
}

func (s *sharing) receive(message []byte) {
	if s.linkErr == nil {
		_, s.linkErr = io.ReadFull(s.link, message)
	}
}
