package cpu

// Device runs products and attention on a pool, and owns their scratch memory. It runs one at a time.
type Device struct {
	pool      *Pool
	scratch   []*scratch // by thread
	product   product
	attention attention

	// Method values, made once because making one allocates.
	multiplyTask, activateTask, attendTask, segmentTask, joinTask func(task, thread int)
}

// scratch is big enough for Go to start it on a page, so the arrays that come first start on cache lines.
type scratch struct {
	gate, up        [groupTokens * Block]float32
	queries, scores [maxTileTokens * rowStride]float32
	total, part     [maxTileTokens * (MaxHeadDim + lanes)]float32
	factors         [lanes]float32
	halves          [MaxHeadDim]uint16
	tile            tile
	segment         segment
	pass            *pass // apart, so that it starts on a cache line too
}

// NewDevice makes a device that computes on the pool's threads.
func NewDevice(pool *Pool) *Device {
	d := &Device{pool: pool, scratch: make([]*scratch, pool.Threads())}
	for i := range d.scratch {
		d.scratch[i] = &scratch{pass: new(pass)}
	}
	d.multiplyTask, d.activateTask = d.multiplyPanel, d.activatePanel
	d.attendTask, d.segmentTask, d.joinTask = d.attendWhole, d.attendSegment, d.joinSegments
	return d
}
