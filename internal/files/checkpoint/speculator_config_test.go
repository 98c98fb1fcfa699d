package checkpoint

import (
	"reflect"
	"testing"

	"github.com/lockstep/lockstep/internal/arch"
)

func TestAPlainMLPWithoutInnerDimIsAsWideAsItsInput(t *testing.T) {
	got, err := parseSpeculator([]byte(`{"model_type":"mlp_speculator","emb_dim":4096,"inner_dim":0,"vocab_size":32000,"n_predict":4}`))
	if err != nil {
		t.Fatal(err)
	}
	if want := (arch.Speculator{Kind: arch.MLP, Hidden: 4096, Vocab: 32000, Predict: 4, Inner: []int{4096}}); !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}
