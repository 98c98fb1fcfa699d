package sample

import (
	"fmt"
	"slices"

	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/engine/cpu"
	"github.com/lockstep/lockstep/internal/fault"
	"github.com/lockstep/lockstep/internal/layout"
	"github.com/lockstep/lockstep/internal/wire"
)

// Group is a rank's view of the other ranks during one step, as model.Group describes it.
type Group interface {
	Enter(layer int, phase fault.Phase) error
	Exchange(layer int, phase fault.Phase, out, in [][]float32) error
}

// Sampler is one rank's part in sampling. Each rank of the last stage reports on its own run of the
// vocabulary, and the sampling rank decides from the reports. A lone rank reports to itself.
type Sampler struct {
	pool    *cpu.Pool
	whole   run    // the vocabulary
	peers   []peer // the last stage, in the order of its runs; the last one samples
	self    *peer  // nil outside the last stage
	scratch []scratch
	out, in [][]float32

	// The call in progress, which the pool's tasks read.
	rows                   []Row
	logits                 []float32
	stride                 int
	givenLogits            []float32 // by row
	tokens                 []wire.Token
	reportTask, decideTask func(row, thread int)
}

// run is consecutive slices of the vocabulary.
type run struct {
	ids        layout.Span
	firstSlice int
	slices     []layout.Span // counted from ids.From
}

func newRun(config arch.Config, vocabSlices layout.Span) run {
	r := run{ids: config.VocabRun(vocabSlices), firstSlice: vocabSlices.From}
	for i := vocabSlices.From; i < vocabSlices.To; i++ {
		ids := config.VocabRun(layout.Span{From: i, To: i + 1})
		r.slices = append(r.slices, layout.Span{From: ids.From - r.ids.From, To: ids.To - r.ids.From})
	}
	return r
}

// peer is a rank of the last stage, with what it sends in the call in progress.
type peer struct {
	run
	rank    int
	givens  []float32 // the logits of the given tokens in its run
	reports []float32
	starts  []int // of each row's report
}

// scratch belongs to one thread. Its rows are as long as the longest run that the rank works on.
type scratch struct {
	logits, weights []float32
	seen            []int32   // zero between uses
	maxes, sums     []float32 // by slice
	noise           []float32 // by slice
	entries, merged []entry
}

// New prepares a rank to sample, with its rows in parallel on the pool.
func New(config arch.Config, l layout.Layout, rank int, pool *cpu.Pool) *Sampler {
	shape, stage := config.Shape(), l.StageRanks(l.Stages-1)
	s := &Sampler{
		pool: pool, whole: newRun(config, layout.Span{To: shape.VocabSlices}),
		out: make([][]float32, l.Ranks()), in: make([][]float32, l.Ranks()),
	}
	s.reportTask, s.decideTask = s.report, s.decide
	for r := stage.From; r < stage.To; r++ {
		s.peers = append(s.peers, peer{run: newRun(config, l.Owned(shape, r).VocabSlices), rank: r})
	}
	if !stage.Has(rank) {
		return s
	}
	s.self = &s.peers[rank-stage.From]
	longest := s.self.ids.Len()
	if s.samples() {
		longest = config.Vocab
	}
	for range pool.Threads() {
		s.scratch = append(s.scratch, scratch{
			logits: make([]float32, longest), weights: make([]float32, longest), seen: make([]int32, longest),
			maxes: make([]float32, shape.VocabSlices), sums: make([]float32, shape.VocabSlices), noise: make([]float32, shape.VocabSlices),
		})
	}
	return s
}

func (s *Sampler) samples() bool { return s.self == &s.peers[len(s.peers)-1] }

// Sample answers rows. Every rank of the last stage calls it with the same rows and with its own run of
// each row's logits, stride apart, which it leaves unchanged. It appends to dst on the sampling rank only.
//
// A NaN logit counts as -Inf and +Inf as the largest float. Where no token can be drawn, the answer is the
// lowest id that the masks allow, or 0. A logprob is never below -9999, so that it is always a JSON number.
func (s *Sampler) Sample(g Group, rows []Row, logits []float32, stride int, dst []wire.Token) ([]wire.Token, error) {
	if s.self == nil || len(rows) == 0 {
		return dst, nil
	}
	s.rows, s.logits, s.stride = rows, logits, stride
	if err := s.check(); err != nil {
		return dst, err
	}
	if err := s.shareGivenLogits(g); err != nil {
		return dst, err
	}
	s.planReports()
	s.pool.For(len(rows), s.reportTask)
	if err := g.Exchange(fault.NoLayer, fault.LogitsGather, s.out, s.in); err != nil || !s.samples() {
		return dst, err
	}
	if err := g.Enter(fault.NoLayer, fault.Sample); err != nil {
		return dst, err
	}
	dst = resize(dst, len(dst)+len(rows))
	s.tokens = dst[len(dst)-len(rows):]
	s.pool.For(len(rows), s.decideTask)
	return dst, nil
}

func (s *Sampler) check() error {
	if n := s.self.ids.Len(); n > 0 && (s.stride < 0 || len(s.logits) < (len(s.rows)-1)*s.stride+n) {
		return fmt.Errorf("%d logits at a stride of %d do not hold %d rows of %d", len(s.logits), s.stride, len(s.rows), n)
	}
	for i := range s.rows {
		switch row := &s.rows[i]; {
		case row.Given == Draw && row.Params == nil:
			return fmt.Errorf("row %d is to be drawn but has no sampling fields", i)
		case row.Given != Draw && !s.whole.ids.Has(int(row.Given)):
			return fmt.Errorf("row %d gives the token %d, outside the vocabulary of %d", i, row.Given, s.whole.ids.Len())
		}
	}
	return nil
}

// raw is this rank's run of a row's logits.
func (s *Sampler) raw(row int) []float32 {
	if s.self.ids.Len() == 0 {
		return nil
	}
	return s.logits[row*s.stride:][:s.self.ids.Len()]
}

// shareGivenLogits tells every rank the given tokens' logits, so that each can count its own tokens ahead of them.
func (s *Sampler) shareGivenLogits(g Group) error {
	s.givenLogits = resize(s.givenLogits, len(s.rows))
	if !slices.ContainsFunc(s.rows, func(row Row) bool { return row.Given != Draw }) {
		return nil
	}
	for i := range s.peers {
		p := &s.peers[i]
		p.givens = p.givens[:0]
		for row := range s.rows {
			if id := int(s.rows[row].Given); p == s.self && p.ids.Has(id) {
				p.givens = append(p.givens, finite(s.raw(row)[id-p.ids.From]))
			} else if p.ids.Has(id) {
				p.givens = append(p.givens, 0)
			}
		}
	}
	for _, p := range s.peers {
		if p.rank != s.self.rank {
			s.out[p.rank], s.in[p.rank] = s.self.givens, p.givens
		}
	}
	if err := g.Exchange(fault.NoLayer, fault.LogitsGather, s.out, s.in); err != nil {
		return err
	}
	for _, p := range s.peers {
		rest := p.givens
		for row := range s.rows {
			if p.ids.Has(int(s.rows[row].Given)) {
				s.givenLogits[row], rest = rest[0], rest[1:]
			}
		}
	}
	return nil
}

// planReports sizes the reports that this rank writes or receives, and addresses them.
func (s *Sampler) planReports() {
	clear(s.out)
	clear(s.in)
	for i := range s.peers {
		p := &s.peers[i]
		if p != s.self && !s.samples() {
			continue
		}
		size := 0
		p.starts = p.starts[:0]
		for row := range s.rows {
			p.starts = append(p.starts, size)
			for _, n := range s.sectionSizes(p, row) {
				size += n
			}
		}
		p.reports = resize(p.reports, size)
		switch {
		case p != s.self:
			s.in[p.rank] = p.reports
		case !s.samples():
			s.out[s.peers[len(s.peers)-1].rank] = p.reports
		}
	}
}

func resize[T any](buf []T, n int) []T { return slices.Grow(buf, max(0, n-len(buf)))[:n] }
