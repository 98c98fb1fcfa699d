package deploy

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"math"

	"github.com/lockstep/lockstep/coordinator/internal/budget"
	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/host"
	"github.com/lockstep/lockstep/internal/layout"
)

const (
	// KV memory is taken as it is used. Running sequences may take up to defaultKVBytes, or one full context if that is more.
	defaultKVBytes = 4 << 30
	// Finished sequences stay cached up to defaultKeepBytes, or one context as far as defaultKVBytes holds it.
	defaultKeepBytes = 256 << 20

	// MinContext is the fewest tokens that memory must hold for a server to start.
	MinContext = 256
	// DefaultUtilization is the share of free memory that the weights and the KV may take.
	DefaultUtilization = 0.9
	// ShortContextWarning is logged when memory holds fewer tokens than the context.
	ShortContextWarning = "memory holds less than one full context: a longer prompt is refused, and an answer ends there"
)

// RankBytes gives the memory of a rank's weights and of its part of one page.
type RankBytes func(l layout.Layout, rank int) (weights, page int64)

// Memory is what the KV is sized from. Its first fields are the flags with the like names, and zero means the default.
type Memory struct {
	MaxModelLen, KVTokens     int
	KVBytes, PrefixCacheBytes int64
	RequestBytes              int64
	Utilization               float64
	MaxSequences              int
	CheckpointBytes           int64
	// SequenceCheckpoints is --ctx-checkpoints, and negative for none.
	SequenceCheckpoints int

	ModelContext int
	RankBytes    RankBytes
	// StateBytes is nil for a model without recurrent state.
	StateBytes StateBytes
	// Window is zero unless the model has windowed pages. WindowBytes then divides the page of RankBytes between the two kinds.
	Window      int
	WindowBytes func(l layout.Layout, rank int) (page, windowPage int64)
	FreeBytes   int64
	Log         *slog.Logger
}

// KV is how much KV a group has. It is the same for every layout, so that a sequence fits wherever it moves.
type KV struct {
	Context int
	// Longest is the context, or as much of it as this host's memory holds.
	Longest          int
	Pages, KeepPages int
	// WindowPages is zero for a model without them. KeepsPassed is as in sched.Windows.
	WindowPages int
	KeepsPassed bool
	// Slots are for recurrent state. They are enough for so many Sequences and Checkpoints, unless memory is short.
	Slots, Sequences, Checkpoints int
	// IsDefault says that no flag has set Pages.
	IsDefault bool
	// RequestBytes was taken out of free memory, for the requests' budget, before the KV was sized.
	RequestBytes int64
}

// Room is that of the plan.
func (kv KV) Room() Room { return Room{kv.Pages, kv.WindowPages, kv.Slots} }

// footprint adds up the memory of a topology's ranks.
type footprint struct {
	// These two count a page with all its layers.
	largestPage, groupPage int64
	localWeights           int64
	largest, local         Sizes
}

func (m Memory) footprint(t Topology) (f footprint) {
	f.largest.WindowSpan, f.local.WindowSpan = arch.WindowSpan(m.Window), arch.WindowSpan(m.Window)
	for slot, seat := range t.Seats() {
		weights, page := m.RankBytes(seat.Layout, seat.Rank)
		f.largestPage = max(f.largestPage, page)
		if seat.Group == 0 {
			f.groupPage += page
		}
		own := Sizes{Page: page}
		if m.Window > 0 {
			own.Page, own.WindowPage = m.WindowBytes(seat.Layout, seat.Rank)
		}
		if m.StateBytes != nil {
			own.Slot = m.StateBytes(seat.Layout, seat.Rank)
		}
		f.largest.Page = max(f.largest.Page, own.Page)
		f.largest.WindowPage = max(f.largest.WindowPage, own.WindowPage)
		f.largest.Slot = max(f.largest.Slot, own.Slot)
		if slot < t.LocalWorkers && !t.HasGPU(slot) {
			f.localWeights += weights
			f.local.Page += own.Page
			f.local.WindowPage += own.WindowPage
			f.local.Slot += own.Slot
		}
	}
	return f
}

// PlanKV sizes the KV for the local workers, which share this host's memory. Other workers are counted as a group forms.
func PlanKV(t Topology, m Memory) (KV, error) {
	if m.MaxModelLen > m.ModelContext {
		return KV{}, fmt.Errorf("--max-model-len %d is more than the model's context of %d: lower it", m.MaxModelLen, m.ModelContext)
	}
	if m.RequestBytes > 0 && m.RequestBytes >= m.FreeBytes {
		return KV{}, fmt.Errorf("--request-memory-bytes is %s, but only %s is free: lower it", host.Size(m.RequestBytes), host.Size(m.FreeBytes))
	}
	f := m.footprint(t)
	kv, err := m.wanted(f)
	if err != nil {
		return KV{}, err
	}
	if err := m.wantSlots(&kv, t, f); err != nil {
		return KV{}, err
	}
	spareBytes := int64(DefaultUtilization*float64(m.FreeBytes)) - f.localWeights
	kv.RequestBytes = cmp.Or(m.RequestBytes, budget.Default(spareBytes))
	if f.local.Page > 0 {
		affordable, err := m.localRoom(t, f, kv)
		if err != nil {
			return KV{}, err
		}
		kv.Pages, kv.WindowPages, kv.Slots = affordable.Pages, affordable.WindowPages, affordable.Slots
	}
	kv.Longest = min(kv.Context, kv.Pages*arch.PageTokens)
	if kv.Longest < kv.Context {
		m.Log.Warn(ShortContextWarning, "tokens", kv.Longest, "context", kv.Context)
	}
	if m.MaxModelLen+m.KVTokens == 0 {
		kv.Context = kv.Longest
	}
	if m.KVTokens > m.ModelContext && m.MaxModelLen == 0 {
		m.Log.Info("one request is limited to the model's context; the rest of the KV serves others beside it",
			"max_model_len", kv.Context, "kv_tokens", m.KVTokens)
	}
	return kv, nil
}

// wanted is the plan for a host with memory to spare.
func (m Memory) wanted(f footprint) (KV, error) {
	kv := KV{Context: cmp.Or(m.MaxModelLen, m.ModelContext)}
	tokens := cmp.Or(m.KVTokens, int((m.KVBytes+f.largestPage-1)/f.largestPage)*arch.PageTokens)
	if m.Window > 0 && m.KVBytes > 0 {
		room := m.withinKVBytes(f, kv.Context)
		tokens, kv.WindowPages = room.Pages*arch.PageTokens, room.WindowPages
	}
	switch {
	case tokens == 0:
		kv.IsDefault = true
		defaultPages := int(defaultKVBytes / f.largestPage)
		kv.Pages = max(arch.PagesFor(kv.Context), defaultPages)
		kv.KeepPages = max(min(arch.PagesFor(kv.Context), defaultPages), int(defaultKeepBytes/f.largestPage))
	case tokens >= m.MaxModelLen:
		kv.Context = min(kv.Context, tokens)
		kv.Pages = arch.PagesFor(tokens)
		kv.KeepPages = kv.Pages
	default:
		return KV{}, fmt.Errorf("--max-model-len %d needs %d pages of KV, but there are %d: "+
			"raise --num-gpu-blocks-override, --kv-cache-memory-bytes or --ctx-size", m.MaxModelLen, arch.PagesFor(m.MaxModelLen), arch.PagesFor(tokens))
	}
	if m.PrefixCacheBytes > 0 {
		kv.KeepPages = arch.PagesFor(kv.Context) + int(m.PrefixCacheBytes/f.groupPage)
		if m.KVBytes == 0 {
			kv.Pages = max(kv.Pages, kv.KeepPages)
		}
	}
	if m.Window > 0 {
		kv.KeepsPassed = !kv.IsDefault || m.PrefixCacheBytes > 1
		kv.WindowPages = cmp.Or(kv.WindowPages, m.wantedWindowPages(f, kv))
	}
	return kv, nil
}

// withinKVBytes divides --kv-cache-memory-bytes between the two kinds of page. It gives at least one of each.
func (m Memory) withinKVBytes(f footprint, context int) Room {
	all := Room{Pages: math.MaxInt32, WindowPages: math.MaxInt32}
	bytes := max(m.KVBytes, f.largest.Sequence(1))
	return all.Within(bytes, f.largest, arch.PagesFor(m.MaxModelLen), arch.PagesFor(context))
}

// wantedWindowPages is as many as there are other pages if a flag gives those. By default they need not hold a context.
func (m Memory) wantedWindowPages(f footprint, kv KV) int {
	if !kv.IsDefault {
		return kv.Pages
	}
	running := max(f.largest.WindowSpan, int(defaultKVBytes/f.largestPage))
	return min(kv.Pages, running+int(m.PrefixCacheBytes/f.groupPage))
}

// wantSlots adds recurrent state to the plan for a host with memory to spare.
func (m Memory) wantSlots(kv *KV, t Topology, f footprint) error {
	if f.largest.Slot == 0 {
		return nil
	}
	kv.Sequences, kv.Checkpoints = m.MaxSequences, m.wantedCheckpoints(f.largest.Slot)
	kv.Slots = kv.Sequences + kv.Checkpoints
	switch {
	case kv.Checkpoints == 0 && m.SequenceCheckpoints >= 0:
		return fmt.Errorf("--checkpoint-memory-bytes is %s, but one checkpoint takes %s on a rank: raise it, or keep none with --ctx-checkpoints 0",
			host.Size(m.CheckpointBytes), host.Size(f.largest.Slot))
	case kv.Checkpoints == 0 && t.HasPrefill():
		return errors.New("--prefill-replicas hands this model's prompts over in checkpoints, which --ctx-checkpoints 0 forbids: leave one out")
	}
	return nil
}

// localRoom is what this host has room for, beside the local workers' weights and the requests' budget.
func (m Memory) localRoom(t Topology, f footprint, kv KV) (Room, error) {
	free := max(1, m.FreeBytes-kv.RequestBytes)
	need := func(tokens int) int64 { return f.localWeights + f.local.Sequence(arch.PagesFor(tokens)) }
	// A command line from vLLM gives the share of each rank's own device, so it is read that way where it would else fall short.
	neededShare := float64(need(cmp.Or(m.MaxModelLen, MinContext)+arch.PageTokens)) / float64(free)
	share := max(m.Utilization, min(neededShare, m.Utilization*float64(t.LocalRanks()), DefaultUtilization))
	usable := int64(share * float64(free))
	if least := need(min(kv.Context, MinContext)); least > usable {
		kept := "the KV"
		if f.local.Slot > 0 {
			kept = "the KV with one sequence's recurrent state"
		}
		return Room{}, fmt.Errorf("too little memory: the weights need %s and %s %s, but %s is usable (%.0f%% of %s free, "+
			"after %s for --request-memory-bytes): use a smaller --quantization, a higher --gpu-memory-utilization, or workers on more hosts",
			host.Size(f.localWeights), kept, host.Size(least-f.localWeights), host.Size(usable), 100*share, host.Size(free), host.Size(kv.RequestBytes))
	}
	if share > m.Utilization {
		m.Log.Info("--gpu-memory-utilization is too little for all local workers together, so it is taken as the limit of each",
			"together", host.Size(usable), "weights", host.Size(f.localWeights))
	}
	leastPages := arch.PagesFor(cmp.Or(m.MaxModelLen, MinContext))
	return kv.Room().Within(usable-f.localWeights, f.local, leastPages, arch.PagesFor(kv.Context)), nil
}
