package weights

import (
	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/engine/device"
	"github.com/lockstep/lockstep/internal/layout"
)

// axis maps a run of a tensor's rows or columns to a matrix's: groups of them go to even intervals from start.
type axis struct {
	run                    layout.Span
	start, group, interval int
}

func dense(run layout.Span) axis {
	return axis{run: run, group: max(run.Len(), 1), interval: arch.Padded(run.Len())}
}

func (a axis) place(i int) int {
	return a.start + (i-a.run.From)/a.group*a.interval + (i-a.run.From)%a.group
}

// end is where the last group's interval ends.
func (a axis) end() int { return a.start + (a.run.Len()+a.group-1)/a.group*a.interval }

// piece is a part of a tensor and its place in a matrix or, without one, in a vector.
type piece struct {
	tensor arch.Tensor
	stored arch.DType
	// verbatim is set if the matrix takes the stored blocks as they are.
	verbatim   bool
	rows, cols axis
	// gathered, if it is set, has the tensor's columns for each group of cols. The piece then reads whole rows.
	gathered []layout.Span
	width    int
	matrix   device.Matrix
	vector   []float32
}

// storedCols is the columns that a read asks for.
func (p *piece) storedCols() layout.Span {
	if p.gathered != nil {
		return first(p.width)
	}
	return p.cols.run
}

// vector is put together on the host, and written to its tensor, if it has one, once all of its pieces have been read.
type vector struct {
	tensor device.Tensor
	values []float32
	// arrange, if it is set, puts the values in the tensor's order.
	arrange func(dst, values []float32)
}

// builder makes a rank's empty matrices and vectors, and lists the pieces that fill them.
// Its methods take the layer and the expert as a tensor that has no role yet.
type builder struct {
	arch.Spec
	memory  device.Memory
	pieces  []piece
	vectors []vector
}

func as(at arch.Tensor, role arch.Role) arch.Tensor {
	at.Role = role
	return at
}

// part is a tensor's rows within a matrix or vector.
type part struct {
	role arch.Role
	rows axis
}

// matrix joins parts that are held in one type.
func (b *builder) matrix(at arch.Tensor, cols axis, parts ...part) device.Matrix {
	held := b.HeldType(as(at, parts[0].role))
	m := b.memory.Matrix(held, extent(parts), first(cols.end()).Plus(cols.run.From))
	for _, p := range parts {
		tensor := as(at, p.role)
		stored := b.Config.TypeOf(tensor)
		verbatim := stored.Quantized() && held == stored
		b.pieces = append(b.pieces, piece{tensor: tensor, stored: stored, verbatim: verbatim, rows: p.rows, cols: cols, matrix: m})
	}
	return m
}

func (b *builder) bias(at arch.Tensor, parts ...part) device.Tensor {
	at.Bias = true
	return b.vector(at, parts...)
}

func (b *builder) vector(at arch.Tensor, parts ...part) device.Tensor {
	size := extent(parts)
	return b.add(vector{tensor: device.NewVector(b.memory, size), values: make([]float32, size)}, at, parts)
}

func (b *builder) add(v vector, at arch.Tensor, parts []part) device.Tensor {
	b.vectors = append(b.vectors, v)
	for _, p := range parts {
		b.pieces = append(b.pieces, piece{tensor: as(at, p.role), stored: arch.F32, rows: p.rows, cols: dense(first(1)), vector: v.values})
	}
	return v.tensor
}

// extent is the padded number of rows that the parts take.
func extent(parts []part) (rows int) {
	for _, p := range parts {
		if p.rows.run.Len() > 0 {
			rows = max(rows, arch.Padded(p.rows.place(p.rows.run.To-1)+1))
		}
	}
	return rows
}

// norm returns nil if the layer has no norm in this role.
func (b *builder) norm(at arch.Tensor, role arch.Role) *device.Norm {
	c, tensor := b.Config, as(at, role)
	all := part{role, dense(c.Whole(tensor).Rows)}
	if all.rows.run.Len() == 0 {
		return nil
	}
	norm := &device.Norm{Size: all.rows.run.Len(), Epsilon: c.NormEpsilon, Weight: b.vector(at, all)}
	tensor.Bias = true
	if c.Whole(tensor).Rows.Len() > 0 {
		norm.Bias = b.bias(at, all)
	}
	return norm
}

func first(n int) layout.Span { return layout.Span{To: n} }

func (b *builder) set() *Set {
	c, held := b.Config, b.Held()
	w := &Set{Ropes: ropes(c), config: c, held: held, memory: b.memory}
	hidden, vocab := dense(first(c.Hidden)), dense(c.VocabRun(held.VocabSlices))
	var outer arch.Tensor
	firstStage, lastStage := held.Layers.From == 0, held.Layers.To == c.Layers
	if firstStage && c.RopeTheta == 0 {
		w.Positions = b.matrix(outer, hidden, part{arch.Positions, dense(first(c.Context))})
	}
	if firstStage && c.TokenTypes > 0 {
		w.TokenTypes = b.matrix(outer, hidden, part{arch.TokenTypes, dense(first(c.TokenTypes))})
	}
	embeddingIsHead := firstStage && lastStage && c.TiedEmbedding && !c.Pools()
	if c.MTP {
		w.Fusion = b.fusion()
	}
	if firstStage && !embeddingIsHead && !b.SharesVocabulary {
		w.Embedding = b.matrix(outer, hidden, part{arch.Embedding, vocab})
	}
	if held.Layers.To > c.EarlyLayers() {
		w.LateNorm = b.norm(outer, arch.LateNorm)
	}
	if c.LayerInput > 0 {
		w.Inputs = buildLayerInputs(b, held.Layers)
	}
	// Matrices lie in the order of their use, so prefetching past the end of one fetches the next.
	for number := held.Layers.From; number < held.Layers.To; number++ {
		w.Layers = append(w.Layers, b.layer(arch.Tensor{Layer: number}, held))
	}
	if !lastStage {
		return w
	}
	if c.Pools() || b.SharesVocabulary {
		w.FinalNorm, w.Pooler, w.Classifier = b.norm(outer, arch.FinalNorm), b.linear(arch.Pooler), b.linear(arch.Classifier)
		return w
	}
	role := arch.Head
	if c.TiedEmbedding {
		role = arch.Embedding
	}
	head := b.matrix(outer, hidden, part{role, vocab})
	w.FinalNorm = b.norm(outer, arch.FinalNorm)
	w.Head = b.memory.Weights(allRows(head, vocab.run.Len()))
	if embeddingIsHead {
		w.Embedding = head
	}
	return w
}

func (b *builder) layer(at arch.Tensor, held layout.Share) (l Layer) {
	if b.Config.Layer(at.Layer).Mixer == arch.Recurrence {
		l.Recurrence = buildRecurrence(b, at, held)
	} else {
		l.Attention = b.attention(at, held)
	}
	l.FeedForward = b.feedForward(at, held)
	l.PostNorms = [2]*device.Norm{b.norm(at, arch.MixerPostNorm), b.norm(at, arch.FeedForwardPostNorm)}
	if b.Config.LayerInput > 0 {
		l.Input = buildLayerInput(b, at)
	}
	if b.Config.ScaledLayers {
		scale := vector{values: make([]float32, 1)}
		b.add(scale, at, []part{{arch.LayerScale, dense(first(1))}})
		l.Scale = scale.values
	}
	return l
}

func (b *builder) attention(at arch.Tensor, held layout.Share) *Attention {
	c, hidden := b.Config.At(at.Layer), dense(first(b.Config.Hidden))
	a := &Attention{Norm: b.norm(at, arch.AttentionNorm), QueryNorm: b.norm(at, arch.QueryNorm), KeyNorm: b.norm(at, arch.KeyNorm), layer: at.Layer}
	if c.Sinks {
		a.Sinks = b.vector(at, part{arch.Sinks, dense(b.Owned().Heads)})
	}
	switch {
	case c.Layer(at.Layer).Mixer == arch.BorrowingAttention:
		a.Q = b.projection(at, held, arch.Query)
	case c.Layer(at.Layer).Mixer == arch.LateAttention:
		a.KV = b.projection(at, held, arch.Key, arch.Value)
		a.Q = b.projection(at, held, arch.Query)
	case c.GatedAttention:
		a.QKV = b.projection(at, held, arch.Query, arch.AttentionGate, arch.Key, arch.Value)
	default:
		a.QKV = b.projection(at, held, arch.Query, arch.Key, arch.Value)
	}
	a.output = b.matrix(at, headAxis(c, held, arch.Output, 0), part{arch.Output, hidden})
	if c.OutputBias {
		a.OutputBias = b.bias(at, part{arch.Output, hidden})
	}
	return a
}

func (b *builder) projection(at arch.Tensor, held layout.Share, roles ...arch.Role) *Projection {
	c, p := b.Config.At(at.Layer), &Projection{layer: at.Layer}
	from := 0
	for i, role := range roles {
		if b.JoinsNext(as(at, role)) {
			continue
		}
		joined := roles[from : i+1]
		matrix := b.matrix(at, dense(first(c.Hidden)), headParts(c, held, joined)...)
		p.matrices = append(p.matrices, headMatrix{matrix, joined})
		from = i + 1
	}
	if c.QKVBias {
		p.Bias = b.bias(at, headParts(c, b.Owned(), roles)...)
	}
	return p
}

func (b *builder) feedForward(at arch.Tensor, held layout.Share) *FeedForward {
	c, hidden := b.Config.At(at.Layer), dense(first(b.Config.Hidden))
	f := &FeedForward{
		Norm: b.norm(at, arch.MLPNorm), MLPPostNorm: b.norm(at, arch.MLPPostNorm), layer: at.Layer,
		ExpertsNorm: b.norm(at, arch.ExpertsNorm), ExpertsPostNorm: b.norm(at, arch.ExpertsPostNorm), routerNorm: b.norm(at, arch.RouterNorm),
	}
	if c.Layer(at.Layer).FeedForward != arch.MixtureOfExperts {
		f.mlp = b.mlp(at, c.MLPRun(held.MLPSlices), arch.Gate, arch.Up, arch.Down)
		if c.MLPBias {
			f.DownBias = b.bias(at, part{arch.Down, hidden})
		}
	}
	if !c.HasExperts(at.Layer) {
		return f
	}
	everyExpert := dense(first(c.Experts))
	f.router = b.matrix(at, hidden, part{arch.Router, everyExpert})
	if c.ExpertBias {
		f.routerBias = b.bias(at, part{arch.Router, everyExpert})
	}
	if c.ParallelMLP {
		f.expertScales = b.vector(at, part{arch.ExpertScales, everyExpert})
	}
	if c.SharedMLP > 0 {
		f.sharedRouter = b.matrix(at, hidden, part{arch.SharedRouter, dense(first(1))})
		f.shared = b.mlp(at, first(c.SharedMLP), arch.SharedGate, arch.SharedUp, arch.SharedDown)
	}
	for at.Expert = held.Experts.From; at.Expert < held.Experts.To; at.Expert++ {
		f.experts = append(f.experts, b.mlp(at, first(c.ExpertMLP), arch.ExpertGate, arch.ExpertUp, arch.ExpertDown))
	}
	return f
}

func (b *builder) mlp(at arch.Tensor, inner layout.Span, gate, up, down arch.Role) (m mlp) {
	c, hidden := b.Config, dense(first(b.Config.Hidden))
	isBiasedExpert := c.ExpertBias && up.OfExpert()
	if isBiasedExpert {
		m.downBias = b.bias(at, part{down, hidden})
	}
	addUp := func(parts ...part) {
		if c.MLPBias || isBiasedExpert {
			m.biases[len(m.ups)] = b.bias(at, parts...)
		}
		m.ups = append(m.ups, b.matrix(at, hidden, parts...))
	}
	switch {
	case !c.GatedMLP && c.ExactGELU:
		m.activation = device.ExactGELU
		addUp(part{up, dense(inner)})
	case !c.GatedMLP:
		m.activation = device.GELU
		addUp(part{up, dense(inner)})
	case b.JoinsNext(as(at, gate)):
		m.activation = device.InterleavedGate
		addUp(
			part{gate, axis{run: inner, group: arch.Block, interval: 2 * arch.Block}},
			part{up, axis{run: inner, start: arch.Block, group: arch.Block, interval: 2 * arch.Block}},
		)
	default:
		m.activation = device.SplitGate
		addUp(part{gate, dense(inner)})
		addUp(part{up, dense(inner)})
	}
	m.down = b.matrix(at, dense(inner), part{down, hidden})
	return m
}

// headAxis pads each of a share's heads to whole blocks.
func headAxis(c arch.Config, share layout.Share, role arch.Role, start int) axis {
	heads, size := c.HeadsOf(role, share)
	return axis{run: heads.Times(size), start: start, group: size, interval: arch.Padded(size)}
}

func headParts(c arch.Config, share layout.Share, roles []arch.Role) (parts []part) {
	start := 0
	for _, role := range roles {
		rows := headAxis(c, share, role, start)
		parts = append(parts, part{role, rows})
		start = rows.end()
	}
	return parts
}
