//go:build vulkan

package vulkan

import (
	"embed"
	"math"
	"slices"

	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/engine/cpu"
	"github.com/lockstep/lockstep/internal/engine/cpu/compact"
	"github.com/lockstep/lockstep/internal/engine/vulkan/internal/vk"
)

//go:generate ./compile.sh

//go:embed spirv
var compiled embed.FS

// kernels compiles the shaders for one device and one kind of arithmetic.
type kernels struct {
	queue      *queue
	arithmetic Arithmetic
	// cooperative is zero if cooperative matrices are not used.
	cooperative vk.Shape
	all         []vk.Pipeline

	gather, addSum, prepare, activate   vk.Pipeline
	elements, biasExperts               vk.Pipeline
	join                                vk.Pipeline
	route, sortExperts, mixExperts      vk.Pipeline
	speculator, attendToAll             vk.Pipeline
	prepareDelta, finishDelta, moveRows vk.Pipeline
	// advanceDelta is filled as states are made. It has a kernel for each size of key.
	advanceDelta map[int]vk.Pipeline
	// byFormat is filled as caches are made.
	byFormat map[arch.KVFormat]*cacheKernels
	// byType is filled as matrices are made, since a model has few of the types.
	byType map[arch.DType]*typeKernels
}

// cacheKernels write and read one format of the KV cache.
type cacheKernels struct {
	rotate, attend vk.Pipeline
	// rotateAndNormalize is rotate with a norm on the values.
	rotateAndNormalize vk.Pipeline
}

// typeKernels read one type of weights. Only integer types have few, and only some of them cooperative.
type typeKernels struct {
	packing                        cpu.Packing
	embed, tiled, few, cooperative vk.Pipeline
	// cost is the work of one multiply-add, relative to one of integers.
	cost int64
}

func newKernels(q *queue, arithmetic Arithmetic, cooperative vk.Shape) *kernels {
	k := &kernels{
		queue: q, arithmetic: arithmetic, cooperative: cooperative,
		byType: map[arch.DType]*typeKernels{}, byFormat: map[arch.KVFormat]*cacheKernels{}, advanceDelta: map[int]vk.Pipeline{},
	}
	for name, pipeline := range map[string]*vk.Pipeline{
		"gather": &k.gather, "add_sum": &k.addSum, "prepare": &k.prepare, "activate": &k.activate,
		"join": &k.join, "attend_to_all": &k.attendToAll,
		"route": &k.route, "sort_experts": &k.sortExperts, "mix_experts": &k.mixExperts, "speculator": &k.speculator,
		"delta_prepare": &k.prepareDelta, "delta_finish": &k.finishDelta, "move_rows": &k.moveRows,
		"elements": &k.elements, "bias_experts": &k.biasExperts,
	} {
		*pipeline = k.compile(name)
	}
	return k
}

// floatCost is the work of one multiply-add of floats, relative to one of integers.
func (k *kernels) floatCost() int64 {
	if k.arithmetic == Emulated {
		return 64
	}
	return 4
}

func (k *kernels) forType(dtype arch.DType) *typeKernels {
	if known := k.byType[dtype]; known != nil {
		return known
	}
	p := cpu.PackingOf(dtype)
	// These are the constants of weights.glsl, in order.
	constants := []uint32{
		uint32(p.Kind), uint32(p.SquareBytes), uint32(p.Bits), uint32(p.Offset), uint32(p.Scales), uint32(p.Factors),
		uint32(p.SharedBlocks), flag(p.HasMinimum), flag(p.HasLevels), flag(p.IsHalved),
	}
	constants = append(constants, compactConstants(p.Compact)...)
	t := &typeKernels{packing: p, embed: k.compile("embed", constants...), tiled: k.compile("product_tiled", constants...), cost: k.floatCost()}
	if p.Kind == cpu.IntegerKind {
		t.cost = 1
		t.few = k.compile("product_few", constants...)
	}
	// A cooperative product covers a whole block, so it cannot give each half a factor of its own.
	if shape := k.cooperative; p.Kind == cpu.IntegerKind && !p.IsHalved && shape != (vk.Shape{}) {
		t.cooperative = k.compile("product_cooperative", append(constants, shape.M, shape.N, shape.K)...)
	}
	k.byType[dtype] = t
	return t
}

func (k *kernels) forFormat(format arch.KVFormat) *cacheKernels {
	if k.byFormat[format] == nil {
		// These are the constants of cache.glsl.
		keys, values := flag(format.QuantizesKeys()), flag(format.QuantizesValues())
		k.byFormat[format] = &cacheKernels{
			rotate: k.compile("rotate", keys, values), attend: k.compile("attend", keys, values),
			rotateAndNormalize: k.compile("rotate", keys, values, flag(true)),
		}
	}
	return k.byFormat[format]
}

func (k *kernels) forKeyDim(dim int) vk.Pipeline {
	if k.advanceDelta[dim] == 0 {
		k.advanceDelta[dim] = k.compile("delta_advance", uint32(dim))
	}
	return k.advanceDelta[dim]
}

// compactConstants gives the constants of compact.glsl, in order.
func compactConstants(f *compact.Format) []uint32 {
	constants := make([]uint32, 6)
	if f != nil {
		copy(constants, []uint32{uint32(f.Family), uint32(f.Units)})
	}
	if f != nil && f.Coding != nil {
		k := f.Coding
		copy(constants[2:], []uint32{uint32(k.Width), uint32(k.IndexBits - 8), uint32(k.Signs), math.Float32bits(1 / float32(k.Divisor))})
	}
	return constants
}

func flag(isSet bool) uint32 {
	if isSet {
		return 1
	}
	return 0
}

func (k *kernels) compile(name string, constants ...uint32) vk.Pipeline {
	if k.queue.err != nil {
		return 0
	}
	file, err := compiled.ReadFile("spirv/" + string(k.arithmetic) + "/" + name + ".spv")
	if err != nil {
		panic(err)
	}
	code := make([]uint32, len(file)/4)
	copy(bytesOf(code), file)
	if k.arithmetic == Native {
		code = declareControls(code, controlsOf(k.queue.dev.Physical))
	}
	pipeline, err := k.queue.dev.Compile(code, constants)
	k.queue.fail(err)
	k.all = append(k.all, pipeline)
	k.queue.progress.tick()
	return pipeline
}

func (k *kernels) close() {
	for _, pipeline := range k.all {
		k.queue.dev.DestroyPipeline(pipeline)
	}
}

// control is a promise about float32 arithmetic that SPIR-V can ask for: a capability and its execution mode.
type control struct{ capability, mode uint32 }

func controlsOf(p *vk.Physical) (controls []control) {
	// NVIDIA's drivers are known to keep subnormals when asked, though they do not say so. The self-test decides.
	const nvidia = 0x10de
	if p.KeepsSubnormals || p.Vendor == nvidia {
		controls = append(controls, control{4464, 4459})
	}
	if p.KeepsSignedZeros {
		controls = append(controls, control{4466, 4461})
	}
	if p.RoundsToEven {
		controls = append(controls, control{4467, 4462})
	}
	return controls
}

// declareControls adds controls to a module. They differ between devices, and GLSL cannot make them conditional.
func declareControls(code []uint32, controls []control) []uint32 {
	const headerWords, opEntryPoint, opExecutionMode, opCapability = 5, 15, 16, 17
	at := headerWords
	for code[at]&0xffff != opEntryPoint {
		at += int(code[at] >> 16)
	}
	entryPoint, end := code[at+2], at+int(code[at]>>16)
	var capabilities, modes []uint32
	for _, c := range controls {
		capabilities = append(capabilities, 2<<16|opCapability, c.capability)
		modes = append(modes, 4<<16|opExecutionMode, entryPoint, c.mode, 32)
	}
	return slices.Concat(code[:headerWords], capabilities, code[headerWords:end], modes, code[end:])
}
