package modeltest

import (
	"encoding/binary"
	"math/rand/v2"
	"testing"

	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/files/checkpoint"
)

// EchoSpeculator writes an LSTM speculator of three tokens that mostly guesses the newest token again.
// It needs no training, and a logit bias makes it right as often as a test likes.
func EchoSpeculator(t testing.TB, hidden, vocab int) string {
	t.Helper()
	const inner = 64
	dir, random := t.TempDir(), rand.New(rand.NewPCG(1, 1))
	writeJSON(t, dir, checkpoint.ConfigFile, map[string]any{
		"model_type": "mlp_speculator", "architectures": []string{"ArcticLSTMSpeculatorPreTrainedModel"}, "method": "sum_lstm",
		"input_hidden_dim": hidden, "inner_dim": inner, "emb_dim": inner, "proj_dim": inner, "vocab_size": vocab,
		"n_predict": 3, "tie_weights": true, "tie_lstm_embs": true, "scale_input": true,
	})
	values := func(n int, mean, spread float64) []byte {
		floats := make([]float32, n)
		for i := range floats {
			floats[i] = float32(mean + spread*random.NormFloat64())
		}
		elements, _ := binary.Append(nil, binary.LittleEndian, floats) // floats always encode
		return elements
	}
	var file safetensors
	embedding := values(vocab*inner, 0, 1)
	file.add("forget_emb.0.weight", arch.F32, []int{vocab, inner}, embedding)
	file.add("head.0.weight", arch.F32, []int{vocab, inner}, embedding)
	for _, gate := range []string{"forget", "input", "output", "cell"} {
		file.add(gate+"_proj.0.weight", arch.F32, []int{inner, hidden}, values(inner*hidden, 0, 0.01))
		file.add(gate+"_proj.1.weight", arch.F32, []int{inner, inner}, values(inner*inner, 0, 0.01))
	}
	for _, norm := range []string{"cell_ln.0", "state_ln.0"} {
		file.add(norm+".weight", arch.F32, []int{inner}, values(inner, 1, 0))
		file.add(norm+".bias", arch.F32, []int{inner}, values(inner, 0, 0))
	}
	file.write(t, dir, checkpoint.WeightsFile)
	return dir
}
