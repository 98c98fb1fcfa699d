package served

import (
	"cmp"
	"context"
	"fmt"

	"github.com/lockstep/lockstep/internal/files/checkpoint"
	"github.com/lockstep/lockstep/internal/wire"
)

// identify returns the names of some weights. A private server does not wait for their hash, and names them by their stamp.
func identify(ctx context.Context, files *checkpoint.Files, private bool) (digest, stamp string, err error) {
	if private {
		return files.Stamp(), files.Stamp(), files.Settle(ctx)
	}
	digest, err = files.Digest(ctx, checkpoint.Hashing{})
	return digest, files.Stamp(), err
}

// HashInBackground hashes the weights that go by their stamp, until it is done or they are closed.
// Only that hash can show later that a file which was touched is unchanged.
func (m *Model) HashInBackground(ctx context.Context) {
	all := []checkpoint.Weights{m.weightsNamed(m.Digest)}
	if m.Drafter != nil {
		all = append(all, m.Drafter.files)
	}
	go func() {
		for _, weights := range all {
			if weights != nil {
				// If this fails, whoever needs the digest later gets the error.
				_, _ = weights.Files().Digest(ctx, checkpoint.Hashing{InBackground: true})
			}
		}
	}()
}

// NameFor translates the digest of a worker's own copy of the weights into the name that this server has for them.
// The two differ only for a private server's child of the first release, which hashes its files before it joins.
func (m *Model) NameFor(ctx context.Context, digest string) string {
	if digest == "" || m.files == nil || m.files.Files().Expect(ctx, digest, checkpoint.Hashing{}) != nil {
		return digest
	}
	return m.Digest
}

// WeightsSender returns the function that answers workers which have no copy of the weights. It is for one goroutine,
// and each reply is valid until the next call.
func (m *Model) WeightsSender(ctx context.Context) func(*wire.WeightsRequest) wire.Weights {
	var reply wire.Weights
	return func(r *wire.WeightsRequest) wire.Weights {
		weights := m.weightsNamed(r.Digest)
		var err error
		switch {
		case weights == nil:
			err = fmt.Errorf("it serves the weights %.12s, not %.12s", m.Digest, r.Digest)
		case r.Identify:
			reply = wire.Weights{}
			reply.Digest, err = weights.Files().Digest(ctx, checkpoint.Hashing{})
		default:
			reply, err = readRegion(ctx, weights, r, reply.Data)
		}
		if err != nil {
			return wire.Weights{Err: err.Error()}
		}
		return reply
	}
}

// weightsNamed returns nil if neither the model nor the drafter has files with this digest.
func (m *Model) weightsNamed(digest string) checkpoint.Weights {
	switch {
	case digest == wire.DummyDigest:
		return nil
	case digest == m.Digest:
		return m.files
	case m.Drafter != nil && digest == m.Drafter.Digest:
		return m.Drafter.files
	}
	return nil
}

// readRegion sends nothing from a file that has changed, since the worker would keep it under the old digest.
func readRegion(ctx context.Context, weights checkpoint.Weights, r *wire.WeightsRequest, buffer []byte) (wire.Weights, error) {
	if rows, cols := r.Region.Rows.Len(), r.Region.Cols.Len(); rows > 0 && cols > wire.MaxDataBytes/8/rows {
		return wire.Weights{}, fmt.Errorf("%d × %d elements are too many for one frame", rows, cols)
	}
	var reply wire.Weights
	var readErr error
	changeErr := weights.Files().Guard(ctx, checkpoint.Hashing{}, func() {
		reply.DType, reply.Data, readErr = weights.Read(ctx, r.Region, buffer)
	})
	if err := cmp.Or(changeErr, readErr); err != nil {
		return wire.Weights{}, err
	}
	reply.SHA256 = wire.WeightsSum(reply.DType, reply.Data)
	return reply, nil
}
