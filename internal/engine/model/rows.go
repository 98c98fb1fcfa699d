package model

import (
	"github.com/lockstep/lockstep/internal/engine/cpu"
	"github.com/lockstep/lockstep/internal/layout"
)

// rows is scratch memory with a row per token. It grows to the largest step and stays.
type rows struct {
	data  []float32
	width int
}

// reset leaves arbitrary values in the rows.
func (r *rows) reset(count, width int) { r.data, r.width = cpu.Resize(r.data, count*width), width }

func (r *rows) row(i int) []float32 { return r.data[i*r.width:][:r.width] }

func (r *rows) run(run layout.Span) []float32 { return r.data[run.From*r.width : run.To*r.width] }

// rowLoop runs a function on each of a run of rows, several to a task.
type rowLoop struct {
	pool    *cpu.Pool
	task    func(task, thread int)
	body    func(row, thread int)
	run     layout.Span
	perTask int
}

func newRowLoop(pool *cpu.Pool, hidden int) *rowLoop {
	// Fewer values than this are done before another thread would have heard of them.
	const valuesPerTask = 4096
	l := &rowLoop{pool: pool, perTask: max(1, valuesPerTask/hidden)}
	l.task = func(task, thread int) {
		from := l.run.From + task*l.perTask
		for row := from; row < min(from+l.perTask, l.run.To); row++ {
			l.body(row, thread)
		}
	}
	return l
}

func (l *rowLoop) over(run layout.Span, body func(row, thread int)) {
	l.run, l.body = run, body
	l.pool.For((run.Len()+l.perTask-1)/l.perTask, l.task)
}

func first(n int) layout.Span { return layout.Span{To: n} }
