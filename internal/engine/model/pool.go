package model

import (
	"errors"
	"slices"

	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/engine/cpu"
	"github.com/lockstep/lockstep/internal/engine/weights"
	"github.com/lockstep/lockstep/internal/fault"
)

// Pool gives a vector for each chunk of the last step's batch that has logit rows, which must be the model's
// PooledRows. A classifier's vector is its logits. Every rank of the last stage has the same bits, and waits for no other.
func (m *Model) Pool(g Group, b *Batch) ([][]float32, error) {
	c := &m.spec.Config
	if m.memory == nil || !c.Pools() || m.final.Rows() == 0 {
		return nil, errors.New("only an open model that pools has vectors, in its last stage and after a step that asked for some")
	}
	if err := g.Enter(fault.NoLayer, fault.Logits); err != nil {
		return nil, err
	}
	m.hidden.Reset()
	normed := m.hidden.Tensor(m.final.Rows(), m.final.Width())
	m.dev.Normalize(normed, m.final, m.weights.FinalNorm)
	states, err := m.dev.Read(normed)
	if err != nil {
		return nil, err
	}
	var vectors [][]float32
	for _, chunk := range b.Chunks {
		if size := chunk.Logits * normed.Width(); size > 0 {
			vectors = append(vectors, pool(c.Pooling, states[:size], normed.Width()))
			states = states[size:]
		}
	}
	if vectors, err = m.classify(vectors); err != nil {
		return nil, err
	}
	for i := range vectors {
		vectors[i] = vectors[i][:c.VectorSize()]
	}
	return vectors, nil
}

// pool takes the states of one input's rows. A mean adds them in the order of their positions.
func pool(kind arch.Pooling, states []float32, width int) []float32 {
	vector := make([]float32, width)
	if kind != arch.PoolMean {
		copy(vector, states[len(states)-width:])
		return vector
	}
	for from := 0; from < len(states); from += width {
		cpu.Add(vector, states[from:])
	}
	cpu.Scale(vector, 1/float32(len(states)/width))
	return vector
}

// classify is classifier(tanh(pooler(x))), as far as the model has those.
func (m *Model) classify(vectors [][]float32) (_ [][]float32, err error) {
	if m.weights.Pooler != nil {
		if vectors, err = m.apply(m.weights.Pooler, vectors); err != nil {
			return nil, err
		}
		for _, vector := range vectors {
			for i, x := range vector {
				vector[i] = 1 - 2/(cpu.Exp(2*x)+1)
			}
		}
	}
	if m.weights.Classifier == nil {
		return vectors, nil
	}
	return m.apply(m.weights.Classifier, vectors)
}

// apply takes and returns vectors that are padded to whole blocks.
func (m *Model) apply(l *weights.Linear, vectors [][]float32) ([][]float32, error) {
	m.hidden.Reset()
	x := m.hidden.Tensor(len(vectors), len(vectors[0]))
	product := m.hidden.Tensor(len(vectors), l.Weights.Width())
	room := m.dev.Write(x)
	for _, vector := range vectors {
		room = room[copy(room, vector):]
	}
	m.dev.Multiply(product, l.Weights, m.dev.Prepare(x, nil, l.Weights))
	values, err := m.dev.Read(product)
	if err != nil {
		return nil, err
	}
	results := make([][]float32, len(vectors))
	for i := range results {
		results[i] = slices.Clone(values[i*product.Width():][:product.Width()])
	}
	if l.Bias.Len() == 0 {
		return results, nil
	}
	bias, err := m.dev.Read(l.Bias)
	if err != nil {
		return nil, err
	}
	for _, result := range results {
		cpu.Add(result, bias)
	}
	return results, nil
}
