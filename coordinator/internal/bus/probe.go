package bus

import (
	"errors"
	"net"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/lockstep/lockstep/coordinator/internal/cluster"
	"github.com/lockstep/lockstep/coordinator/internal/stall"
	"github.com/lockstep/lockstep/internal/fault"
	"github.com/lockstep/lockstep/internal/report"
	"github.com/lockstep/lockstep/internal/wire"
	"github.com/lockstep/lockstep/transport"
)

const (
	probeTimeout = 300 * time.Millisecond
	dumpTimeout  = 250 * time.Millisecond
	// Ranks get this long to reach the collective at which they miss a dead one, and are asked this often.
	settleTime, settlePoll = 150 * time.Millisecond, 5 * time.Millisecond
)

// TestPort connects to a worker's port.
func (b *Bus) TestPort(e cluster.TestPort) cluster.PortTested {
	return cluster.PortTested{Worker: e.Worker, IsOpen: b.tryPort(e.Address) == nil}
}

// Probe asks a silent worker's kernel and then NATS whether the process is still there.
func (b *Bus) Probe(e cluster.Probe) cluster.Probed {
	found := cluster.Probed{Probe: e}
	if e.Address != "" {
		err := b.tryPort(e.Address)
		if err == nil {
			// Each connection takes a place in a frozen process's accept queue, so the next must not come soon.
			b.pause(probeTimeout)
			found.Reach = stall.Accepts
			return found
		}
		found.Reach = stall.Unreachable
		if !errors.Is(err, syscall.ECONNREFUSED) {
			return found
		}
	}
	_, err := b.control.Request(b.life, wire.OrderSubject(e.Worker), wire.Encode(wire.Order{}), probeTimeout)
	found.IsGone = errors.Is(err, transport.ErrNoListener)
	return found
}

func (b *Bus) tryPort(address string) error {
	dialer := net.Dialer{Timeout: probeTimeout}
	conn, err := dialer.DialContext(b.life, "tcp", address)
	if err != nil {
		return err
	}
	return conn.Close()
}

func (b *Bus) pause(d time.Duration) {
	select {
	case <-time.After(d):
	case <-b.life.Done():
	}
}

// CollectDumps adds the workers' own accounts to a stall's report. They are fenced only afterwards,
// because the first to leave would break the links on which the others wait.
func (b *Bus) CollectDumps(e cluster.ExplainStall) {
	dumps := make([]*wire.Dump, len(e.Workers))
	var asking sync.WaitGroup
	for rank, worker := range e.Workers {
		if worker != "" {
			asking.Go(func() { dumps[rank] = b.dumpAtRest(worker) })
		}
	}
	asking.Wait()
	for rank, dump := range dumps {
		if dump != nil && dump.Beat.Epoch == e.Report.Epoch {
			addDump(e.Report, rank, dump)
		}
	}
}

func addDump(s *report.Stall, rank int, dump *wire.Dump) {
	r := &s.Ranks[rank]
	r.Answered = true
	r.HeardAt = report.At(time.Now())
	r.Position = cluster.Position(&dump.Beat, r.ClockOffset)
	r.Stacks = dump.Stacks
	for _, segment := range dump.Segments {
		r.Segments = append(r.Segments, segment.Less(r.ClockOffset))
	}
	for _, account := range dump.Beat.Steps {
		if i := slices.IndexFunc(s.Steps, func(step report.Step) bool { return step.Number == account.Step }); i >= 0 {
			s.Steps[i].Ranks = append(s.Steps[i].Ranks, account.Less(r.ClockOffset))
		}
	}
}

// dumpAtRest asks again while a worker is still moving, as it is just after a peer has died. It is nil without an answer.
func (b *Bus) dumpAtRest(worker string) (last *wire.Dump) {
	order := wire.Encode(wire.Order{Session: b.session, Term: b.settings.Term, Dump: true})
	for start := time.Now(); ; b.pause(settlePoll) {
		reply, err := b.control.Request(b.life, wire.OrderSubject(worker), order, dumpTimeout)
		if err != nil {
			return last
		}
		dump, err := wire.Decode[wire.Dump](reply)
		if err != nil {
			return last
		}
		beat := &dump.Beat
		isComputing := beat.Received > beat.Finished && beat.WaitingFor == fault.NoRank && beat.Trouble == nil
		mayMove := isComputing && (beat.SentAt-beat.Since).Duration() <= settleTime
		isAtRest := last != nil && last.Beat.Position == beat.Position && !mayMove
		if last != nil {
			beat.Steps = append(last.Beat.Steps, beat.Steps...)
		}
		last = dump
		if isAtRest || time.Since(start) > settleTime {
			return last
		}
	}
}
