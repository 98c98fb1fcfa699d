// Package collective exchanges tensors between the ranks of a group, over NATS or over direct links.
// A direct link is TCP, or shared memory between two ranks of one host.
//
// A rank never times a wait itself: it cannot tell a stuck peer from one that is busy. It publishes
// whom it waits for, and the coordinator, which sees every rank's progress, ends the wait by a fence.
package collective

import (
	"context"
	"fmt"

	"github.com/lockstep/lockstep/internal/fault"
	"github.com/lockstep/lockstep/internal/wire"
	"github.com/lockstep/lockstep/transport"
	"github.com/lockstep/lockstep/worker/internal/track"
)

// Peers is one rank's connection to the others for one epoch. One goroutine uses it.
type Peers struct {
	epoch   uint64
	rank    int
	tracker *track.Tracker
	peers   []peer // by rank
	bus     *bus
	links   *links
}

type peer struct {
	sent, received uint64
	send, receive  part
}

// part is one transfer of the current collective.
type part struct {
	header header
	data   []byte // empty if there is none
}

// Join starts listening for parts over NATS. It passes frames that belong to no rank to dropped.
func Join(conn *transport.Conn, a *wire.Assignment, tracker *track.Tracker, dropped func(error)) (*Peers, error) {
	b, err := subscribe(conn, a, tracker, dropped)
	if err != nil {
		return nil, err
	}
	return &Peers{epoch: a.Epoch, rank: a.Rank, tracker: tracker, peers: make([]peer, a.Layout.Ranks()), bus: b}, nil
}

// Close leaves the epoch.
func (p *Peers) Close() {
	p.bus.stop()
	p.links.close()
}

// Exchange sends out[r] to each rank r and fills in[r] from it. A peer's fault is a *fault.Error.
// The drill, if it is Drop or Mismatch, spoils what is sent.
func (p *Peers) Exchange(ctx context.Context, at fault.Site, out, in [][]float32, direct bool, drill wire.DrillAction) error {
	sentBytes, moves := 0, false
	for r := range p.peers {
		peer := &p.peers[r]
		peer.send.data, peer.receive.data = nil, nil
		if r < len(out) && len(out[r]) > 0 {
			peer.sent++
			peer.send = part{header{p.epoch, p.rank, peer.sent, at, 4 * len(out[r])}, asBytes(out[r])}
			sentBytes, moves = sentBytes+headerBytes+len(peer.send.data), true
			peer.send.spoil(drill)
		}
		if r < len(in) && len(in[r]) > 0 {
			peer.received++
			peer.receive = part{header{p.epoch, r, peer.received, at.Counterpart(), 4 * len(in[r])}, asBytes(in[r])}
			moves = true
		}
	}
	if !moves {
		return nil
	}
	p.tracker.Exchanged(sentBytes)
	var err error
	switch {
	case !direct:
		err = p.bus.exchange(ctx, p.peers)
	case p.links == nil:
		err = fmt.Errorf("%s is to use direct links, which this rank does not have", at)
	default:
		err = p.links.exchange(ctx, p.peers)
	}
	if err == nil {
		p.tracker.Moved() // first, or a heartbeat could show the whole wait as compute without progress
		p.tracker.Wait(fault.NoRank)
	}
	return err
}

func (p *part) spoil(drill wire.DrillAction) {
	switch drill {
	case wire.Drop:
		p.data = nil
	case wire.Mismatch:
		p.header.site.Layer++
	}
}
