package cpu

import "github.com/lockstep/lockstep/internal/engine/device"

// waveRows is about how many rows a wave takes. Their encodings then stay in the cores' caches between its three loops.
const waveRows = 192

// wave runs several experts together. One alone is too little work to make the threads wait for each other three times.
type wave struct {
	linear    *linear
	encodings *rowLoop[*wave]
	// The tokens are the rows of x. They are also in encoded, as most experts read them.
	x       rows
	encoded *operand
	jobs    []expertJob
	rows    []waveRow
	memory  []byte
}

// expertJob is one expert and the tokens that go to it.
type expertJob struct {
	mlp           *device.MLP
	in, activated operand
	dst           []float32
}

// waveRow says that a row of x is one token of a job.
type waveRow struct{ row, job, token int }

func newWave(pool *Pool, products *linear) *wave {
	return &wave{
		linear: products, encodings: newRowLoop(pool, func(w **wave, row, _ int) { (*w).encode(row) }),
		jobs: make([]expertJob, 0, waveRows), rows: make([]waveRow, 0, waveRows),
	}
}

// start takes all of a layer's tokens, and one of its experts.
func (w *wave) start(x rows, tokens int, typical *device.MLP) {
	w.x = x
	w.encoded = w.linear.prepare(preparation{x: x}, tokens, typical.Up)
}

// add has dst set to an expert's results for some of the tokens, by the end of the next run.
func (w *wave) add(mlp *device.MLP, picks []int, dst []float32) {
	if len(w.rows)+len(picks) > waveRows {
		w.run()
	}
	for token, row := range picks {
		w.rows = append(w.rows, waveRow{row: row, job: len(w.jobs), token: token})
	}
	w.jobs = append(w.jobs, expertJob{mlp: mlp, dst: dst})
	w.jobs[len(w.jobs)-1].in.tokens = len(picks)
}

func (w *wave) run() {
	bytes := 0
	for i := range w.jobs {
		job := &w.jobs[i]
		bytes += job.in.arrange(job.mlp.Up, job.in.tokens) + job.activated.arrange(job.mlp.Down, job.in.tokens)
	}
	if bytes > len(w.memory) {
		// Room for a full wave, with tiles that are not full, keeps another routing from allocating again.
		w.memory = Resize(w.memory, bytes*max(1, 2*waveRows/len(w.rows)))
	}
	free := w.memory
	for i := range w.jobs {
		free = w.jobs[i].activated.place(w.jobs[i].in.place(free))
	}
	w.encodings.run(w, len(w.rows), w.x.width/4)
	for i := range w.jobs {
		w.linear.queueActivation(&w.jobs[i].activated, &w.jobs[i].in, w.jobs[i].mlp)
	}
	w.linear.multiplier.run()
	for i := range w.jobs {
		w.linear.queue(w.jobs[i].dst, w.jobs[i].mlp.Down, &w.jobs[i].activated)
	}
	w.linear.multiplier.run()
	w.jobs, w.rows = w.jobs[:0], w.rows[:0]
}

func (w *wave) encode(i int) {
	r := w.rows[i]
	w.jobs[r.job].in.setFrom(r.token, w.x.row(r.row), w.encoded, r.row)
}
