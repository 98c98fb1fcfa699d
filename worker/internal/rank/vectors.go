package rank

import (
	"math"

	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/engine/cpu"
	"github.com/lockstep/lockstep/internal/engine/model"
	"github.com/lockstep/lockstep/internal/wire"
)

// poolFits reports whether a chunk asks only for what the model gives: tokens, or a vector.
func poolFits(c *wire.Chunk, config *arch.Config) bool {
	if c.Pool == nil {
		return !config.Pools() || c.Rows() == 0
	}
	return config.Pools() && c.Rows() == 0 && c.Pool.Size > 0 && c.Pool.Size <= config.VectorSize()
}

// pooledVectors gives the vectors that a step's chunks ask for, once the model has computed their batch.
func pooledVectors(m *model.Model, g model.Group, batch *model.Batch, chunks []wire.Chunk) ([]wire.Float32s, error) {
	var asked []*wire.Pool
	for i := range chunks {
		if chunks[i].Pool != nil {
			asked = append(asked, chunks[i].Pool)
		}
	}
	if len(asked) == 0 {
		return nil, nil
	}
	pooled, err := m.Pool(g, batch)
	if err != nil {
		return nil, err
	}
	vectors := make([]wire.Float32s, len(asked))
	for i, pool := range asked {
		vectors[i] = finishVector(pooled[i][:pool.Size], pool)
	}
	return vectors, nil
}

// finishVector works in place. The square of a float32 is exact in float64, so fusing it with the sum changes no bit.
func finishVector(vector []float32, pool *wire.Pool) []float32 {
	if pool.Sigmoid {
		for i, logit := range vector {
			vector[i] = 1 / (1 + cpu.Exp(-logit))
		}
	}
	if !pool.Normalize {
		return vector
	}
	var squares float64
	for _, x := range vector {
		squares += float64(x) * float64(x)
	}
	// This is PyTorch's floor, which leaves a vector of zeros as it is.
	const leastLength = 1e-12
	length := max(math.Sqrt(squares), leastLength)
	for i, x := range vector {
		vector[i] = float32(float64(x) / length)
	}
	return vector
}
