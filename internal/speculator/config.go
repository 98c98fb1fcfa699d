// Package speculator runs Arctic's LSTM and MLP speculators: small recurrent networks that guess the next few
// tokens from the target's last hidden state. docs/drafters.md describes their files and their arithmetic.
package speculator

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/lockstep/lockstep/internal/files/checkpoint"
)

// Kind is a speculator's recurrence, and with it the names of its tensors.
type Kind string

// The kinds. RNN is MLP with optional extra layers.
const (
	LSTM Kind = "sum_lstm"
	RNN  Kind = "sum_rnn"
	MLP  Kind = "mlp"
)

// Config holds all that shapes a speculator, and travels to workers in frames.
type Config struct {
	Kind    Kind `json:"kind"`
	Hidden  int  `json:"hidden"` // of the target
	Vocab   int  `json:"vocab"`
	Predict int  `json:"predict"` // the longest draft

	// Inner is the width at which token and state meet, then that of each layer after it. Only RNN has such
	// layers, or any that come before the two meet.
	Inner       []int `json:"inner"`
	TokenLayers int   `json:"token_layers"`
	StateLayers int   `json:"state_layers"`

	Tied       bool `json:"tied"` // the stages share their weights, but for the first one's projection
	ScaleInput bool `json:"scale_input"`
}

// Check refuses a speculator that was not made for a model of the target's shape.
func (c Config) Check(target checkpoint.Config) error {
	const fix = "use a speculator that was trained for this model"
	switch {
	case c.Vocab != target.Vocab:
		return fmt.Errorf("the speculator has a vocabulary of %d tokens and the model one of %d: %s", c.Vocab, target.Vocab, fix)
	case c.Hidden != target.Hidden:
		return fmt.Errorf("the speculator reads a hidden size of %d and the model has %d: %s", c.Hidden, target.Hidden, fix)
	}
	return nil
}

// validate keeps every size far from overflow, and one row of a matrix within a read.
func (c Config) validate() error {
	const maxWidth, maxVocab, maxStages, maxLayers = 1 << 17, 1 << 22, 64, 16
	var problem error
	within := func(name string, value, most int) {
		if problem == nil && (value < 1 || value > most) {
			problem = fmt.Errorf("%s is %d, not from 1 to %d", name, value, most)
		}
	}
	within("the input's hidden size", c.Hidden, maxWidth)
	within("vocab_size", c.Vocab, maxVocab)
	within("n_predict", c.Predict, maxStages)
	for _, width := range c.Inner {
		within("inner_dim", width, maxWidth)
	}
	depths := []int{len(c.Inner), 1 + c.TokenLayers, 1 + c.StateLayers}
	for _, depth := range depths {
		within("the number of layers", depth, maxLayers)
	}
	switch {
	case problem != nil:
		return problem
	case c.Kind != LSTM && c.Kind != RNN && c.Kind != MLP:
		return fmt.Errorf("the method is %.40q, not %s or %s", c.Kind, LSTM, RNN)
	case c.Kind != RNN && slices.Max(depths) > 1:
		return fmt.Errorf("%s has one layer, not %d", c.Kind, slices.Max(depths))
	}
	return nil
}

// published is the config.json of Arctic's trainer, or of IBM's.
type published struct {
	ModelType      string `json:"model_type"`
	Method         Kind   `json:"method"`
	InputHiddenDim int    `json:"input_hidden_dim"` // plain MLP has none, and means this by emb_dim
	InnerDim       widths `json:"inner_dim"`
	EmbDim         widths `json:"emb_dim"`
	ProjDim        widths `json:"proj_dim"`
	VocabSize      int    `json:"vocab_size"`
	NPredict       int    `json:"n_predict"`
	TieWeights     bool   `json:"tie_weights"`
	TieLSTMEmbs    bool   `json:"tie_lstm_embs"`
	ScaleInput     bool   `json:"scale_input"`
}

// widths are those of successive layers, written as 4096, "4096", "4096.4096" or [4096, 4096].
type widths []int

func (w *widths) UnmarshalJSON(text []byte) error {
	if text[0] == '[' || text[0] == 'n' {
		return json.Unmarshal(text, (*[]int)(w))
	}
	*w = nil
	for part := range strings.SplitSeq(strings.Trim(string(text), `"`), ".") {
		width, err := strconv.Atoi(part)
		if err != nil {
			return fmt.Errorf("%.40q is not a layer's width", text)
		}
		*w = append(*w, width)
	}
	return nil
}

// ReadConfig reads only dir's config.json.
func ReadConfig(dir string) (Config, error) {
	path := filepath.Join(dir, checkpoint.ConfigFile)
	text, err := os.ReadFile(path)
	if err != nil {
		return Config{}, fmt.Errorf("%w: name a speculator's folder", err)
	}
	c, err := parseConfig(text)
	if err != nil {
		return Config{}, fmt.Errorf("%s: %w: use the files of an Arctic or IBM speculator as they were published", path, err)
	}
	return c, nil
}

func parseConfig(text []byte) (Config, error) {
	var p published
	if err := json.Unmarshal(text, &p); err != nil {
		return Config{}, fmt.Errorf("not valid JSON (%w)", err)
	}
	if p.ModelType != "mlp_speculator" {
		return Config{}, fmt.Errorf("model_type is %.40q, not mlp_speculator", p.ModelType)
	}
	if len(p.EmbDim) == 0 {
		return Config{}, errors.New("emb_dim is missing")
	}
	c := Config{Vocab: p.VocabSize, Predict: p.NPredict, Inner: p.InnerDim, Tied: p.TieWeights, ScaleInput: p.ScaleInput}
	if p.InputHiddenDim == 0 && p.Method == "" {
		c.Kind, c.Hidden = MLP, p.EmbDim[0]
		if len(c.Inner) == 0 || c.Inner[0] == 0 {
			c.Inner = []int{c.Hidden}
		}
		return c, c.validate()
	}
	c.Kind, c.Hidden = cmp.Or(p.Method, RNN), p.InputHiddenDim
	c.TokenLayers, c.StateLayers = len(p.EmbDim)-1, len(p.ProjDim)-1
	if err := c.validate(); err != nil {
		return Config{}, err
	}
	if slices.ContainsFunc(slices.Concat(p.EmbDim, p.ProjDim), func(width int) bool { return width != c.Inner[0] }) {
		return Config{}, fmt.Errorf("emb_dim %v and proj_dim %v do not match inner_dim %v", p.EmbDim, p.ProjDim, p.InnerDim)
	}
	if c.Kind == LSTM && (!p.TieWeights || !p.TieLSTMEmbs) {
		return Config{}, fmt.Errorf("%s is served only with tie_weights and tie_lstm_embs", LSTM)
	}
	return c, nil
}
