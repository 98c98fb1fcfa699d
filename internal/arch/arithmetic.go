package arch

// ArithmeticVersion changes whenever any result's bits do. Ranks and stored pages must agree on it.
const ArithmeticVersion = 1

// These sizes are part of the arithmetic, so they are the same on every device.
const (
	// Block is the number of inputs that share a scale. Matrices, activations and heads are padded with zeros
	// to whole blocks.
	Block = 32
	// E4M3Run is the length of the aligned runs of an F8_E4M3 tensor's columns that must have one scale.
	E4M3Run = 4 * Block
	// MaxHeadDim is the largest head that attention takes.
	MaxHeadDim = 512
)

// Padded rounds n up to whole blocks.
func Padded(n int) int { return ceilDiv(n, Block) * Block }

func ceilDiv(a, b int) int { return (a + b - 1) / b }
