package selftest

import (
	"fmt"
	"slices"

	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/engine/device"
	"github.com/lockstep/lockstep/internal/layout"
)

// products has columns that start within a superblock, and slices of uneven length. The numbers of tokens reach each kernel.
func products(b *bench, dtype arch.DType) {
	const rows, blocks = 64, 19
	m := b.matrix(dtype, rows, span(3*arch.Block, (3+blocks)*arch.Block))
	sliced := device.View{Matrix: m, Rows: []layout.Span{span(32, 64)}, Slices: &device.Slices{
		Subtrees: []layout.Span{span(0, 5), span(5, 7)},
		Edge:     func(slice int) int { return slice * blocks / 7 * arch.Block },
	}}
	w := b.memory.Weights(whole(m, rows), sliced)
	for _, tokens := range []int{4, 5, 33} {
		x := b.tensor(tokens, blocks*arch.Block, 1)
		b.record(fmt.Sprintf("the product of %d tokens", tokens), b.multiply(w, b.Prepare(x, nil, w)))
	}
	x := b.empty(5, blocks*arch.Block)
	b.Embed(x, m, []int32{0, 1, 33, 63, 2})
	b.record("an embedding", x)
	b.AddEmbedding(x, m, []int32{5, 6, 38, 3, 2})
	b.record("a sum of embeddings", x)
	if dtype.BlockWeights() > arch.Block {
		gatheredProduct(b, dtype)
	}
}

// gatheredProduct has columns from both halves of two superblocks.
func gatheredProduct(b *bench, dtype arch.DType) {
	const rows, size = 32, 128
	m := b.memory.Gathered(dtype, rows, []layout.Span{span(3, 4).Times(size), span(0, size), span(2, 3).Times(size)})
	for row := range rows {
		m.SetStored(row, b.blocks(dtype, span(0, 4*size)))
	}
	b.check(m.Finish())
	w := b.memory.Weights(whole(m, rows))
	b.record("the product of gathered columns", b.multiply(w, b.Prepare(b.tensor(2, 3*size, 1), nil, w)))
}

func norms(b *bench) {
	const rows, size = 10, 150
	x := b.tensor(rows, size, 3)
	normed := b.empty(rows, x.Width())
	b.Normalize(normed, x, b.norm(size, false))
	b.record("RMSNorm", normed)
	b.Normalize(normed, x, b.norm(size, true))
	b.record("LayerNorm", normed)
	w := b.memory.Weights(b.identity(2*x.Width(), 2*x.Width()))
	b.record("a concatenation", b.multiply(w, b.Concatenate([]device.Tensor{x, normed}, w)))
}

func activations(b *bench) {
	const rows, size = 10, 160
	// Crafted gates reach the ends of the exponential, whose lowest results are subnormal.
	scale := map[Inputs]float64{Ordinary: 2, Crafted: 60}[b.inputs]
	x, down := b.tensor(rows, size, scale), b.memory.Weights(b.identity(size, size))
	bias := b.tensor(1, 2*size, 0.01)
	for _, c := range []struct {
		name string
		mlp  device.MLP
	}{
		{"SwiGLU", device.MLP{Up: b.memory.Weights(b.identity(2*size, size)), Activation: device.InterleavedGate}},
		{"GeGLU", device.MLP{Up: b.memory.Weights(b.identity(2*size, size)), Activation: device.InterleavedGate, Gating: arch.GeGLU}},
		{"clamped SwiGLU", device.MLP{
			Up: b.memory.Weights(b.identity(2*size, size)), Activation: device.InterleavedGate, Gating: arch.ClampedSwiGLU,
			Biases: [2]device.Tensor{b.tensor(1, 2*size, 5)},
		}},
		{"GELU", device.MLP{Up: down, Activation: device.GELU, Biases: [2]device.Tensor{bias}}},
		{"exact GELU", device.MLP{Up: down, Activation: device.ExactGELU, Biases: [2]device.Tensor{bias}}},
		{"SwiGLU of two matrices", device.MLP{
			Up: b.memory.Weights(b.identity(size, size), b.identity(size, size)), Activation: device.SplitGate,
			Biases: [2]device.Tensor{bias, b.tensor(1, size, 1)},
		}},
	} {
		c.mlp.Down = down
		b.record(c.name, b.multiply(down, b.Activate(b.Prepare(x, nil, c.mlp.Up), &c.mlp)))
	}
}

func elements(b *bench) {
	const rows, width = 3, 160
	x, y := b.tensor(rows, width, 2), b.tensor(rows, width, 1)
	b.Add(x, y)
	b.record("a sum", x)
	b.Scale(x, 0.3)
	b.record("a multiple", x)
	b.GeGLU(x, y)
	b.record("GeGLU", x)
	b.Clear(y.Slice(span(1, 2)))
	b.Cap(y, 1.7)
	b.record("capped values", y)
}

func sums(b *bench) {
	const rows, width = 10, 160
	x := b.tensor(rows, width, 1)
	parts := []device.Tensor{b.tensor(rows, 2*width, 1), b.tensor(rows, width, 1)}
	root := device.Term{Part: 0, Index: 0}
	tree := &device.Tree{Merges: [][2]device.Term{{root, {Part: 0, Index: 1}}, {root, {Part: 1}}}, Root: root}
	b.AddSum(x.Slice(span(0, 5)), []device.Tensor{parts[0].Slice(span(0, 5)), parts[1].Slice(span(0, 5))}, tree, b.tensor(1, width, 1))
	b.AddSum(x.Slice(span(5, 10)), []device.Tensor{parts[0].Slice(span(5, 10)), parts[1].Slice(span(5, 10))}, tree, device.Tensor{})
	picked := b.empty(rows+3, width)
	b.Gather(picked.Slice(span(0, 3)), x, []int32{9, 0, 9})
	b.Copy(picked.Slice(span(3, rows+3)), x)
	b.record("the sums", picked)
}

// attention has a sequence that reaches into a second segment, on pages that are not in order.
func attention(b *bench, format arch.KVFormat) {
	const tokens, dim, queries, pages = 520, 32, 2, 33
	cache := b.memory.Cache(format, pages, 2, 1, dim)
	run := device.Run{Position: 509, Tokens: tokens - 509, QueryRow: 509}
	for page := range int32(pages) {
		run.Pages = append(run.Pages, page*7%pages)
	}
	positions, slots := make([]int32, tokens), make([]device.Slot, tokens)
	for i := range int32(tokens) {
		positions[i] = i
		slots[i] = device.Slot{Row: i, Page: run.Pages[i/arch.PageTokens], Position: i}
	}
	angles := b.empty(tokens, 16)
	b.Angles(angles, &device.Rope{Frequencies: []float32{1, 0.5, 0.1, 0.05, 0.01, 0.005, 0.001, 0}}, positions)
	// Crafted scores lie so far apart that some weights are subnormal.
	x := b.tensor(tokens, (queries+2)*dim, map[Inputs]float64{Ordinary: 1, Crafted: 20}[b.inputs])
	heads := device.Heads{Queries: queries, Keys: 1, Cache: cache, Layer: 1, KeyNorm: b.norm(dim, false)}
	biased := heads
	biased.Bias, biased.QueryNorm = b.tensor(1, x.Width(), 1), b.norm(dim, false)
	biased.NormalizesValues = true
	b.RotateAndCache(x.Slice(span(0, 16)), &biased, angles, slots[:16])
	b.RotateAndCache(x.Slice(span(16, tokens)), &heads, angles, slots[16:])
	b.record("the rotated heads", x)
	for _, window := range []int{0, 5, 100} {
		attended := b.empty(run.Tokens, queries*dim)
		b.Attend(attended, x, &device.Attention{Cache: cache, Layer: 1, HeadDim: dim, Groups: []layout.Span{span(0, queries)}, Window: window}, []device.Run{run})
		b.record(fmt.Sprintf("attention with the window %d", window), attended)
	}
	sunk := b.empty(run.Tokens, queries*dim)
	b.Attend(sunk, x, &device.Attention{
		Cache: cache, Layer: 1, HeadDim: dim, Groups: []layout.Span{span(0, queries)}, Scale: 0.1, Sinks: b.tensor(1, queries, 4),
	}, []device.Run{run})
	b.record("attention with sinks", sunk)

	run.Tokens, run.QueryRow = 5, 0
	gated, attended := b.tensor(run.Tokens, (2*queries+2)*dim, 3), b.empty(run.Tokens, queries*dim)
	heads.Gates = queries
	b.RotateAndCache(gated, &heads, angles, slots[run.Position:][:run.Tokens])
	b.Attend(attended, gated, &device.Attention{Cache: cache, Layer: 1, HeadDim: dim, Groups: []layout.Span{span(0, queries)}, Gated: true}, []device.Run{run})
	b.record("gated attention", attended)
}

// fullAttention has an input that a workgroup takes in two turns, of which only some tokens attend, and a short one.
func fullAttention(b *bench) {
	const heads, dim, long, short, queries = 2, 32, 150, 5, 3
	x := b.tensor(long+short, 3*heads*dim, map[Inputs]float64{Ordinary: 1, Crafted: 6}[b.inputs])
	attended := b.empty(queries+short, heads*dim)
	b.AttendToAll(attended, x, &device.FullAttention{Heads: heads, HeadDim: dim, Bias: b.tensor(1, x.Width(), 1)}, []device.Run{
		{Tokens: queries, Length: long}, {Tokens: short, Length: short, QueryRow: long, OutRow: queries},
	})
	b.record("the attended heads", attended)
}

// experts owns most of 19 experts. With crafted inputs, whole rows of scores are ties.
func experts(b *bench) {
	const count, width, inner = 19, 64, 32
	e := &device.Experts{
		Router: b.memory.Weights(whole(b.matrix(arch.F32, count, span(0, width)), count)),
		Count:  count, Active: 5, Owned: span(3, count), Subtrees: layout.Subtrees(count, span(3, count)),
	}
	for range e.Owned.Len() {
		up, down := b.memory.Matrix(arch.Q8_0, 2*inner, span(0, width)), b.matrix(arch.BF16, width, span(0, inner))
		for row := range 2 * inner {
			values := make([]float32, width)
			for i := range values {
				values[i] = b.normal(0.1)
			}
			up.SetRow(row, values)
		}
		b.check(up.Finish())
		e.MLPs = append(e.MLPs, device.MLP{
			Up: b.memory.Weights(whole(up, 2*inner)), Activation: device.InterleavedGate, Down: b.memory.Weights(whole(down, width)),
		})
	}
	normalized := *e
	normalized.NormalizeRouting = true
	shared := *e
	shared.Shared = &e.MLPs[1]
	shared.Router = b.memory.Weights(whole(b.matrix(arch.F32, count, span(0, width)), count), whole(b.matrix(arch.BF16, 1, span(0, width)), 1))
	biased := *e
	// A device may keep what it knows of a layer's experts with their router, so other experts need another.
	biased.Router = b.memory.Weights(whole(b.matrix(arch.F32, count, span(0, width)), count))
	biased.RouterNorm, biased.RouterBias, biased.Scales = b.norm(width, false), b.tensor(1, count, 1), b.tensor(1, count, 1)
	biased.MLPs = slices.Clone(e.MLPs)
	for i := range biased.MLPs {
		biased.MLPs[i].Biases[0], biased.MLPs[i].DownBias = b.tensor(1, 2*inner, 1), b.tensor(1, width, 1)
	}
	for tokens, mixture := range []*device.Experts{5: e, 7: &biased, 10: &shared, 40: &normalized} {
		if mixture != nil {
			mixed := b.empty(tokens, len(e.Subtrees)*width)
			b.MixExperts(mixed, b.tensor(tokens, width, 1), b.norm(width, false), mixture)
			b.record(fmt.Sprintf("the mixture for %d tokens", tokens), mixed)
		}
	}
}
