//go:build vulkan

package vulkan

import (
	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/engine/device"
	"github.com/lockstep/lockstep/internal/engine/vulkan/internal/vk"
)

// These are the tokens in a tile of each of the three kernels, and the tiles that a workgroup of the tiled one has.
const (
	fewTokens         = 4
	tiledTokens       = 8
	cooperativeTokens = 64
	tilesPerGroup     = 4
)

// products implements the dense products of device.ProductOperations.
type products struct {
	queue               *queue
	kernels             *kernels
	prepared, activated *input
	projected           buffer
	biases              []uint64
}

func (p *products) Prepare(x device.Tensor, norm *device.Norm, w device.Weights) device.Input {
	p.prepared.reset(w, x.Rows())
	encodeRows(p.kernels, p.prepared.encodings, 0, x, norm)
	return p.prepared
}

func (p *products) Concatenate(parts []device.Tensor, w device.Weights) device.Input {
	p.prepared.reset(w, parts[0].Rows())
	column := 0
	for _, part := range parts {
		encodeRows(p.kernels, p.prepared.encodings, column, part, nil)
		column += part.Width()
	}
	return p.prepared
}

func (p *products) Multiply(dst device.Tensor, w device.Weights, in device.Input) {
	column := 0
	for _, v := range w.(*weights).views {
		p.multiply(dst, column, v.viewShape, v.address, in.(*input), denseTiling(v.kernels, dst.Rows()))
		column += v.width()
	}
}

// tiling says how the rows of a result are dealt out to workgroups.
type tiling struct {
	size, count int
	// A mixture of experts has its tiles on the device, and may have picks. See product.glsl.
	tiles, picks uint64
}

func denseTiling(k *typeKernels, tokens int) tiling {
	size := tiledTokens
	switch {
	case tokens <= fewTokens:
		size = fewTokens
	case k.cooperative != 0 && tokens >= cooperativeTokens/2:
		size = cooperativeTokens
	}
	return tiling{size: size, count: ceilDiv(tokens, size)}
}

// kernel returns the kernel for tiles of the size, and the tiles that one of its workgroups takes.
// Without a list of tiles, the tiled kernel makes one tile of a few tokens.
func (t tiling) kernel(k *typeKernels) (vk.Pipeline, int) {
	switch {
	case t.size == cooperativeTokens:
		return k.cooperative, 1
	case t.size == fewTokens && k.few != 0:
		return k.few, 1
	}
	return k.tiled, tilesPerGroup
}

// multiply sets the columns of dst from one on. views is the address of one view, or of one for each expert.
func (p *products) multiply(dst device.Tensor, column int, shape viewShape, views uint64, in *input, t tiling) {
	if dst.Rows() == 0 || shape.width() == 0 {
		return
	}
	kernel, groupTiles := t.kernel(shape.kernels)
	tileWork := max(1, shape.kernels.cost*int64(min(t.size, dst.Rows())*shape.panels*shape.blocks)*arch.Block*arch.Block)
	source := in.readBy(shape.kernels.packing)
	for tiles := range chunks(t.count, int(min(max(p.queue.workLimit/tileWork, 1), maxGrid))) {
		arguments := struct {
			beacon
			views, tiles, picks, values, scales, dst        uint64
			dstWidth, inputBlocks, rows, firstTile, endTile uint32
		}{
			beacon{}, views, t.tiles, t.picks, source.codes, source.scales, addressOf(dst) + 4*uint64(column),
			uint32(dst.Width()), in.blocks, uint32(dst.Rows()), uint32(tiles.From), uint32(tiles.To),
		}
		dispatch(p.queue, kernel, &arguments, [3]int{shape.panels, shape.sums, ceilDiv(tiles.Len(), groupTiles)}, tileWork*int64(tiles.Len()))
	}
}

func (p *products) Activate(in device.Input, mlp *device.MLP) device.Input {
	p.queue.startOperation()
	projected := p.projected.tensor(in.Rows(), mlp.Up.Width())
	p.Multiply(projected, mlp.Up, in)
	return p.activate(projected, mlp, p.stageBiases(mlp))
}

func (p *products) activate(projected device.Tensor, mlp *device.MLP, biases uint64) *input {
	p.activated.reset(mlp.Down, projected.Rows())
	for rows := range chunks(projected.Rows(), maxGrid) {
		arguments := struct {
			beacon
			to                        encodings
			projected, biases         uint64
			width, activation, gating uint32
		}{beacon{}, p.activated.from(rows.From), addressOf(projected.Slice(rows)), biases, uint32(projected.Width()), uint32(mlp.Activation), uint32(mlp.Gating)}
		grid := [3]int{ceilDiv(int(p.activated.blocks)*arch.Block, rowThreads), rows.Len(), 1}
		dispatch(p.queue, p.kernels.activate, &arguments, grid, workOf(p.kernels, rows, projected.Width()))
	}
	return p.activated
}

// stageBiases lists where the bias of each block of the up projection is.
func (p *products) stageBiases(mlp *device.MLP) uint64 {
	if mlp.Biases[0].Len() == 0 {
		return 0
	}
	p.biases = p.biases[:0]
	for i, v := range mlp.Up.(*weights).views {
		for _, panel := range v.panelList {
			p.biases = append(p.biases, addressOf(mlp.Biases[i])+4*arch.Block*uint64(panel))
		}
	}
	return stage(p.queue, p.biases).Address
}
