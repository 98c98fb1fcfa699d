package model

import (
	"github.com/lockstep/lockstep/internal/engine/device"
	"github.com/lockstep/lockstep/internal/fault"
)

// mailbox gathers the tensors of one exchange, and carries them between the device and the group.
// It is the only way by which activations leave the device before the last layer has ended.
type mailbox struct {
	dev  device.Device
	self int
	// All four are indexed by rank.
	out, in         []device.Tensor
	hostOut, hostIn [][]float32
}

func newMailbox(dev device.Device, ranks, self int) mailbox {
	return mailbox{
		dev: dev, self: self,
		out: make([]device.Tensor, ranks), in: make([]device.Tensor, ranks),
		hostOut: make([][]float32, ranks), hostIn: make([][]float32, ranks),
	}
}

// post makes the next exchange send one tensor to a rank, and fill another from it. Either may be empty.
// What a rank posts to itself is ignored.
func (m *mailbox) post(rank int, out, in device.Tensor) {
	if rank != m.self {
		m.out[rank] = out
		m.in[rank] = in
	}
}

// exchange moves what was posted. With nothing to send it does not wait for the device.
func (m *mailbox) exchange(g Group, layer int, phase fault.Phase) error {
	defer m.empty()
	for rank, t := range m.out {
		if t.Len() == 0 {
			continue
		}
		values, err := m.dev.Read(t)
		if err != nil {
			return err
		}
		m.hostOut[rank] = values
	}
	for rank, t := range m.in {
		if t.Len() > 0 {
			m.hostIn[rank] = m.dev.Write(t)
		}
	}
	return g.Exchange(layer, phase, m.hostOut, m.hostIn)
}

func (m *mailbox) empty() {
	clear(m.out)
	clear(m.in)
	clear(m.hostOut)
	clear(m.hostIn)
}
