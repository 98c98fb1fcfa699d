package model

import "fmt"

// Hidden sets dst, of the model's hidden size, to the state after the final norm of one of the last step's logit
// rows. Every rank of the last stage has it, in the same bits, and waits for no other.
func (m *Model) Hidden(row int, dst []float32) error {
	if row < 0 || row >= m.logitRows {
		return fmt.Errorf("logit row %d is not among the %d that this rank has of the last step", row, m.logitRows)
	}
	if len(dst) != m.spec.Config.Hidden {
		return fmt.Errorf("a hidden state has %d values, not %d", m.spec.Config.Hidden, len(dst))
	}
	normed := m.normed.row(0)
	m.finalNorm.Apply(normed, m.x.row(row))
	copy(dst, normed)
	return nil
}
