package rank

import (
	"context"

	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/files/checkpoint"
	"github.com/lockstep/lockstep/internal/wire"
	"github.com/lockstep/lockstep/worker/internal/remote"
)

// sources finds the weights that an assignment names. It reads this host's files if they hold those weights from the
// start of a load to its end. Otherwise it has them sent by the coordinator, which checks its own files in the same way.
type sources struct{ *Resources }

// loader reads weights into memory. If it is called again, it discards what it read before.
type loader func(checkpoint.Source) error

// wanted names some weights, as wire.Assignment does.
type wanted struct {
	digest, stamp string
	// bytes is about how much of them the rank needs.
	bytes int64
}

// The first release's coordinator uses this as the digest of a drafter that it has not hashed.
const unhashedDrafterV1 = "drafter"

func (s sources) readModel(ctx context.Context, spec arch.Spec, a *wire.Assignment, load loader) error {
	if a.Digest == wire.DummyDigest {
		return load(checkpoint.Dummy(a.Config))
	}
	// Weights are sent in the precision in which they are stored.
	spec.Quantization = ""
	return s.readServed(ctx, wanted{a.Digest, a.Stamp, spec.WeightBytes()}, load)
}

// readServed reads from the weights of the served model.
func (s sources) readServed(ctx context.Context, want wanted, load loader) error {
	if s.Model == "" {
		return s.fetch(want, s.CacheDir, load)
	}
	if s.Opened != nil {
		return s.readOwn(ctx, s.Opened, want, load)
	}
	own, err := checkpoint.Open(s.Model)
	if err != nil {
		return s.fetchInstead(err, want, load)
	}
	defer own.Close()
	return s.readOwn(ctx, own, want, load)
}

func (s sources) readDrafter(ctx context.Context, d *wire.Drafter, load loader) error {
	switch {
	case d.Digest == wire.DummyDigest && d.Model != nil:
		return load(checkpoint.Dummy(*d.Model))
	case d.Digest == wire.DummyDigest:
		return load(checkpoint.DummySpeculator())
	}
	quantizedBytes, _ := d.Bytes()
	want := wanted{d.Digest, d.Stamp, 2 * quantizedBytes}
	if d.Model != nil && d.Model.MTP {
		loadHead := load
		load = func(source checkpoint.Source) error { return loadHead(checkpoint.MTPOf(source)) }
	}
	if d.InModel {
		return s.readServed(ctx, want, load)
	}
	if d.Dir == "" {
		return load(remote.New(s.Data, want.digest, s.CacheDir, want.bytes, s.Log))
	}
	own, err := openDrafter(d)
	if err != nil {
		return s.fetchInstead(err, want, load)
	}
	defer own.Close()
	return s.readOwn(ctx, own, want, load)
}

func openDrafter(d *wire.Drafter) (checkpoint.Weights, error) {
	switch {
	case d.Model == nil:
		return checkpoint.OpenSpeculator(d.Dir)
	case d.Model.MTP:
		return checkpoint.OpenMTP(d.Dir)
	}
	return checkpoint.Open(d.Dir)
}

func (s sources) readOwn(ctx context.Context, own checkpoint.Weights, want wanted, load loader) error {
	// Hashing counts as progress, so that a large model does not look like a stall.
	hashing := checkpoint.Hashing{Progress: s.Tracker.Moved}
	var loadErr error
	err := s.recognize(ctx, own.Files(), want, hashing)
	if err == nil {
		err = own.Files().Guard(ctx, hashing, func() { loadErr = load(own) })
	}
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case err != nil:
		return s.fetchInstead(err, want, load)
	}
	return loadErr
}

// recognize fails unless the files held the wanted weights when they were opened.
func (s sources) recognize(ctx context.Context, files *checkpoint.Files, want wanted, hashing checkpoint.Hashing) error {
	if want.stamp == files.Stamp() || want.digest == files.StampV1() || want.digest == unhashedDrafterV1 {
		return nil
	}
	if want.digest != want.stamp {
		return files.Expect(ctx, want.digest, hashing)
	}
	digest, err := remote.New(s.Data, want.digest, "", 0, s.Log).Identify(ctx)
	if err != nil {
		return err
	}
	return files.Expect(ctx, digest, hashing)
}

// fetchInstead keeps nothing on disk, where the user has planned for no second copy of the weights.
func (s sources) fetchInstead(reason error, want wanted, load loader) error {
	s.Log.Warn("this worker's own files will not do, so it asks the coordinator for the weights", "error", reason)
	return s.fetch(want, "", load)
}

func (s sources) fetch(want wanted, cacheDir string, load loader) error {
	source := remote.New(s.Data, want.digest, cacheDir, want.bytes, s.Log)
	defer source.LogTotals()
	return load(source)
}
