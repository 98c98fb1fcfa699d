//go:build vulkan

package vulkan

import (
	"cmp"
	"errors"
	"slices"

	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/engine/device"
)

// maxExperts is MAX_EXPERTS in the kernels.
const maxExperts = 1024

// mixture implements MixExperts. Routing and sorting happen on the device, so the host never waits to learn where tokens go.
type mixture struct {
	products                               *products
	scores, choices, picks, tiles, results buffer
	sharedChoices, sharedResults           buffer
}

// expertTables has on the device what the kernels need to know of one layer's experts.
type expertTables struct {
	// ups has, for each view of the up projection, the address of all experts' views. down is the same for its one view.
	ups   []uint64
	down  uint64
	edges uint64
	// biases has a list of addresses for each of those views, the down projection's last, if the experts have biases.
	biases []uint64
}

var errUnevenExperts = errors.New("on a GPU, a layer may have up to 1,024 experts, all of one type: use --device cpu")

func tablesOf(e *device.Experts) (*expertTables, error) {
	router := e.Router.(*weights)
	if router.experts != nil {
		return router.experts, nil
	}
	sameShape := func(a, b view) bool { return a.viewShape == b.viewShape }
	viewsOf := func(mlp *device.MLP) []view { return slices.Concat(mlp.Up.(*weights).views, mlp.Down.(*weights).views) }
	first := viewsOf(&e.MLPs[0])
	lists, biases := make([][]viewArguments, len(first)), make([][]uint64, len(first))
	for i := range e.MLPs {
		views := viewsOf(&e.MLPs[i])
		if e.Count > maxExperts || !slices.EqualFunc(views, first, sameShape) {
			return nil, errUnevenExperts
		}
		own := append(slices.Clone(e.MLPs[i].Biases[:len(views)-1]), e.MLPs[i].DownBias)
		for j, v := range views {
			biases[j] = append(biases[j], addressOf(own[j]))
			lists[j] = append(lists[j], v.arguments)
		}
	}
	edges := []uint32{uint32(e.Subtrees[0].From)}
	for _, node := range e.Subtrees {
		edges = append(edges, uint32(node.To))
	}
	router.experts = &expertTables{down: keep(router.pool, lists[len(lists)-1]), edges: keep(router.pool, edges)}
	for _, list := range lists[:len(lists)-1] {
		router.experts.ups = append(router.experts.ups, keep(router.pool, list))
	}
	if e.MLPs[0].DownBias.Len() > 0 {
		for _, list := range biases {
			router.experts.biases = append(router.experts.biases, keep(router.pool, list))
		}
	}
	return router.experts, nil
}

func (m *mixture) MixExperts(dst, x device.Tensor, norm *device.Norm, e *device.Experts) {
	if dst.Len() == 0 {
		return
	}
	q := m.products.queue
	q.startOperation()
	tables, err := tablesOf(e)
	if err != nil {
		q.fail(err)
		return
	}
	// Each of a token's experts has a row in the intermediate results, whose memory this bounds.
	const maxChoices = 4096
	for rows := range chunks(x.Rows(), ceilDiv(maxChoices, e.Active)) {
		sharedChoices, sharedResults := m.runShared(x.Slice(rows), norm, e.Shared)
		choices := m.route(x.Slice(rows), norm, e, sharedChoices)
		results := m.runExperts(x.Slice(rows), norm, e, tables, choices)
		arguments := struct {
			beacon
			choices, results, sharedChoices, sharedResults, dst, edges uint64
			width, chosen                                              uint32
		}{
			beacon{}, choices, addressOf(results), sharedChoices, sharedResults, addressOf(dst.Slice(rows)), tables.edges,
			uint32(x.Width()), uint32(e.Active),
		}
		dispatch(q, m.products.kernels.mixExperts, &arguments, [3]int{x.Width() / arch.Block, len(e.Subtrees), rows.Len()}, 0)
	}
}

// runShared applies a shared expert to all tokens, which is one dense product. It returns the addresses of room for
// the tokens' choices of it, and of its results. Both are zero if there is none.
func (m *mixture) runShared(x device.Tensor, norm *device.Norm, shared *device.MLP) (choices, results uint64) {
	if shared == nil {
		return 0, 0
	}
	p, dst := m.products, m.sharedResults.tensor(x.Rows(), x.Width())
	p.Multiply(dst, shared.Down, p.Activate(p.Prepare(x, norm, shared.Up), shared))
	return m.sharedChoices.words(3 * x.Rows()), addressOf(dst)
}

// route returns the address of the tokens' choices.
func (m *mixture) route(x device.Tensor, norm *device.Norm, e *device.Experts, sharedChoices uint64) uint64 {
	p := m.products
	scores := m.scores.tensor(x.Rows(), e.Router.Width())
	p.Multiply(scores, e.Router, p.Prepare(x, cmp.Or(e.RouterNorm, norm), e.Router))
	arguments := struct {
		beacon
		scores, choices, sharedChoices, bias, scales uint64
		width, count, chosen, normalizes             uint32
	}{
		beacon{}, addressOf(scores), m.choices.words(3 * x.Rows() * e.Active), sharedChoices, addressOf(e.RouterBias), addressOf(e.Scales),
		uint32(scores.Width()), uint32(e.Count), uint32(e.Active), flag(e.NormalizeRouting),
	}
	dispatch(p.queue, p.kernels.route, &arguments, [3]int{x.Rows(), 1, 1}, int64(x.Rows()*e.Count*e.Count))
	return arguments.choices
}

// sort returns as many tiles as the most uneven routing could need.
func (m *mixture) sort(choices uint64, count int, e *device.Experts) tiling {
	t := tiling{size: tiledTokens}
	if count <= 2*e.Count {
		t.size = fewTokens
	}
	t.count = min(count, count/t.size+e.Owned.Len())
	t.tiles = m.tiles.words(3 * t.count)
	t.picks = m.picks.words(count)
	arguments := struct {
		beacon
		choices, picks, tiles                                       uint64
		choiceCount, chosen, firstOwned, owned, tileSize, tileCount uint32
	}{
		beacon{}, choices, t.picks, t.tiles,
		uint32(count), uint32(e.Active), uint32(e.Owned.From), uint32(e.Owned.Len()), uint32(t.size), uint32(t.count),
	}
	dispatch(m.products.queue, m.products.kernels.sortExperts, &arguments, [3]int{1, 1, 1}, 0)
	return t
}

// runExperts returns a row for each choice. Those of experts that other ranks own hold arbitrary values.
func (m *mixture) runExperts(x device.Tensor, norm *device.Norm, e *device.Experts, tables *expertTables, choices uint64) device.Tensor {
	p, expert, rows := m.products, &e.MLPs[0], x.Rows()*e.Active
	t := m.sort(choices, rows, e)
	addBias := func(dst device.Tensor, column, width, view int) {
		if tables.biases == nil {
			return
		}
		arguments := struct {
			beacon
			choices, biases, x       uint64
			width, firstOwned, owned uint32
		}{beacon{}, choices, tables.biases[view], addressOf(dst) + 4*uint64(column), uint32(dst.Width()), uint32(e.Owned.From), uint32(e.Owned.Len())}
		dispatch(p.queue, p.kernels.biasExperts, &arguments, [3]int{width / arch.Block, rows, 1}, 0)
	}
	in := p.Prepare(x, norm, expert.Up).(*input)
	projected := p.projected.tensor(rows, expert.Up.Width())
	column := 0
	for i, v := range expert.Up.(*weights).views {
		p.multiply(projected, column, v.viewShape, tables.ups[i], in, t)
		addBias(projected, column, v.width(), i)
		column += v.width()
	}
	activated := p.activate(projected, expert, 0)
	results := m.results.tensor(rows, x.Width())
	t.picks = 0
	p.multiply(results, 0, expert.Down.(*weights).views[0].viewShape, tables.down, activated, t)
	addBias(results, 0, results.Width(), len(tables.ups))
	return results
}
