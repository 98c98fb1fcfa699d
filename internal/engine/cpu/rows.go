package cpu

import "github.com/lockstep/lockstep/internal/engine/device"

// rowOperations implements device.RowOperations.
type rowOperations struct {
	threads               int
	embeddings, additions *rowLoop[lookup]
	norms                 *rowLoop[normalization]
	sums                  *rowLoop[treeSum]
	temporary             rows // Each thread has one row.
	parts                 []rows
}

func newRowOperations(pool *Pool) *rowOperations {
	return &rowOperations{
		threads:    pool.Threads(),
		embeddings: newRowLoop(pool, (*lookup).set),
		additions:  newRowLoop(pool, (*lookup).add),
		norms:      newRowLoop(pool, (*normalization).apply),
		sums:       newRowLoop(pool, (*treeSum).add),
	}
}

func (o *rowOperations) Embed(dst device.Tensor, table device.Matrix, ids []int32) {
	o.embeddings.run(lookup{dst: rowsOf(dst), table: table.(*Matrix), ids: ids}, dst.Rows(), dst.Width())
}

func (o *rowOperations) AddEmbedding(x device.Tensor, table device.Matrix, ids []int32) {
	o.temporary.reset(o.threads, x.Width())
	o.additions.run(lookup{dst: rowsOf(x), table: table.(*Matrix), ids: ids, temporary: o.temporary}, x.Rows(), x.Width())
}

type lookup struct {
	dst, temporary rows
	table          *Matrix
	ids            []int32
}

func (l *lookup) set(row, _ int) { l.table.Row(l.dst.row(row), int(l.ids[row])) }

func (l *lookup) add(row, thread int) {
	embedding := l.temporary.row(thread)
	l.table.Row(embedding, int(l.ids[row]))
	Add(l.dst.row(row), embedding)
}

func (o *rowOperations) Copy(dst, src device.Tensor) { copy(valuesOf(dst), valuesOf(src)) }

func (o *rowOperations) Gather(dst, src device.Tensor, picks []int32) {
	to, from := rowsOf(dst), rowsOf(src)
	for i, row := range picks {
		copy(to.row(i), from.row(int(row)))
	}
}

func (o *rowOperations) Normalize(dst, x device.Tensor, norm *device.Norm) {
	o.norms.run(normalization{dst: rowsOf(dst), x: rowsOf(x), norm: normOf(norm)}, x.Rows(), x.Width())
}

type normalization struct {
	dst, x rows
	norm   Norm
}

func (n *normalization) apply(row, _ int) { n.norm.Apply(n.dst.row(row), n.x.row(row)) }

func (o *rowOperations) AddSum(x device.Tensor, parts []device.Tensor, tree *device.Tree, bias device.Tensor) {
	o.parts = appendRows(o.parts[:0], parts)
	o.sums.run(treeSum{x: rowsOf(x), parts: o.parts, tree: tree, bias: valuesOf(bias)}, x.Rows(), x.Width())
}

func appendRows(list []rows, tensors []device.Tensor) []rows {
	for _, t := range tensors {
		list = append(list, rowsOf(t))
	}
	return list
}

type treeSum struct {
	x     rows
	parts []rows
	tree  *device.Tree
	bias  []float32
}

func (s *treeSum) term(t device.Term, row int) []float32 {
	return s.parts[t.Part].row(row)[t.Index*s.x.width:][:s.x.width]
}

func (s *treeSum) add(row, _ int) {
	for _, merge := range s.tree.Merges {
		Add(s.term(merge[0], row), s.term(merge[1], row))
	}
	root := s.term(s.tree.Root, row)
	if s.bias != nil {
		Add(root, s.bias)
	}
	Add(s.x.row(row), root)
}
