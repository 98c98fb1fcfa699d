package cpu

// valuesPerTask is the least work that is worth a task: fewer values are done before another thread has heard of them.
const valuesPerTask = 4096

// rowLoop runs one function on each row of an operation, several rows to a task. It holds the arguments, of type A,
// because a closure over them would allocate at every call.
type rowLoop[A any] struct {
	pool          *Pool
	task          func(task, thread int)
	args          A
	rows, perTask int
}

func newRowLoop[A any](pool *Pool, body func(args *A, row, thread int)) *rowLoop[A] {
	l := &rowLoop[A]{pool: pool}
	l.task = func(task, thread int) {
		from := task * l.perTask
		for row := from; row < min(from+l.perTask, l.rows); row++ {
			body(&l.args, row, thread)
		}
	}
	return l
}

// run returns when all rows are done. A row takes about as long as one pass over valuesPerRow values.
func (l *rowLoop[A]) run(args A, rows, valuesPerRow int) {
	l.args = args
	l.rows = rows
	l.perTask = max(1, valuesPerTask/max(1, valuesPerRow))
	l.pool.For(ceilDiv(rows, l.perTask), l.task)
}
