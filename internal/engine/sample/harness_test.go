package sample

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/engine/cpu"
	"github.com/lockstep/lockstep/internal/fault"
	"github.com/lockstep/lockstep/internal/layout"
	"github.com/lockstep/lockstep/internal/wire"
)

func configOf(vocab int) arch.Config {
	return arch.Config{Layers: 4, Heads: 9, KVHeads: 3, MLP: 512, Vocab: vocab}
}

// alone is the group of one.
type alone struct{}

func (alone) Enter(int, fault.Phase) error                              { return nil }
func (alone) Exchange(int, fault.Phase, [][]float32, [][]float32) error { return nil }

// network joins ranks by channels, and fails an exchange whose two sides disagree about a length.
type network struct {
	links  map[[2]int]chan []float32
	floats atomic.Int64
}

type member struct {
	*network
	rank int
}

func (member) Enter(int, fault.Phase) error { return nil }

func (m member) Exchange(_ int, _ fault.Phase, out, in [][]float32) error {
	for to, part := range out {
		if len(part) > 0 {
			m.floats.Add(int64(len(part)))
			m.links[[2]int{m.rank, to}] <- slices.Clone(part)
		}
	}
	for from, part := range in {
		if len(part) == 0 {
			continue
		}
		select {
		case got := <-m.links[[2]int{from, m.rank}]:
			if copy(part, got); len(got) != len(part) {
				return fmt.Errorf("rank %d sent %d floats, not %d", from, len(got), len(part))
			}
		case <-time.After(time.Minute):
			return fmt.Errorf("rank %d sent nothing", from)
		}
	}
	return nil
}

// sampleIn runs the last stage of a layout on whole rows of logits, and counts the floats that cross ranks.
func sampleIn(t testing.TB, l layout.Layout, threads int, rows []Row, logits [][]float32) (tokens []wire.Token, floats int) {
	t.Helper()
	config, stage := configOf(len(logits[0])), l.StageRanks(l.Stages-1)
	net := &network{links: map[[2]int]chan []float32{}}
	for from := stage.From; from < stage.To; from++ {
		for to := stage.From; to < stage.To; to++ {
			if from != to {
				net.links[[2]int{from, to}] = make(chan []float32, 2)
			}
		}
	}
	var ranks sync.WaitGroup
	for rank := stage.From; rank < stage.To; rank++ {
		ranks.Go(func() {
			const padding = 3
			ids := config.VocabRun(l.Owned(config.Shape(), rank).VocabSlices)
			var own []float32
			for _, row := range logits {
				own = append(append(own, row[ids.From:ids.To]...), slices.Repeat([]float32{1e9}, padding)...)
			}
			pool := cpu.NewPool(threads)
			defer pool.Close()
			got, err := New(config, l, rank, pool).Sample(member{net, rank}, rows, own, ids.Len()+padding, nil)
			switch {
			case err != nil:
				t.Errorf("rank %d: %v", rank, err)
			case rank == l.Sampler():
				tokens = got
			case len(got) > 0:
				t.Errorf("rank %d, which does not sample, returned tokens", rank)
			}
		})
	}
	ranks.Wait()
	for ends, link := range net.links {
		if len(link) > 0 {
			t.Errorf("rank %d sent what rank %d never took", ends[0], ends[1])
		}
	}
	if t.Failed() {
		t.FailNow()
	}
	return tokens, int(net.floats.Load())
}

func sampleOne(t testing.TB, row Row, logits []float32) wire.Token {
	t.Helper()
	tokens, _ := sampleIn(t, layout.Single(), 1, []Row{row}, [][]float32{logits})
	return tokens[0]
}

func drawRow(p wire.Params) Row { return Row{Params: &p, Given: Draw, Logprobs: wire.NoLogprobs} }
