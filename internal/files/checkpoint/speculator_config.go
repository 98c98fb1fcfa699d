package checkpoint

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/files/userfile"
)

// speculatorSettings is the config.json of Arctic's trainer, or of IBM's.
type speculatorSettings struct {
	ModelType      string              `json:"model_type"`
	Method         arch.SpeculatorKind `json:"method"`
	InputHiddenDim int                 `json:"input_hidden_dim"` // plain MLP has none, and means this by emb_dim
	InnerDim       widths              `json:"inner_dim"`
	EmbDim         widths              `json:"emb_dim"`
	ProjDim        widths              `json:"proj_dim"`
	VocabSize      int                 `json:"vocab_size"`
	NPredict       int                 `json:"n_predict"`
	TieWeights     bool                `json:"tie_weights"`
	TieLSTMEmbs    bool                `json:"tie_lstm_embs"`
	ScaleInput     bool                `json:"scale_input"`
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

// ReadSpeculatorConfig reads only dir's config.json.
func ReadSpeculatorConfig(dir string) (arch.Speculator, error) {
	path := filepath.Join(dir, ConfigFile)
	var text json.RawMessage
	if err := userfile.ReadJSON(path, &text); errors.Is(err, fs.ErrNotExist) {
		return arch.Speculator{}, fmt.Errorf("%w: name a speculator's folder", err)
	} else if err != nil {
		return arch.Speculator{}, err
	}
	c, err := parseSpeculator(text)
	if err != nil {
		return arch.Speculator{}, fmt.Errorf("%s: %w: use the files of an Arctic or IBM speculator as they were published", path, err)
	}
	return c, nil
}

func parseSpeculator(text []byte) (arch.Speculator, error) {
	var p speculatorSettings
	if err := json.Unmarshal(text, &p); err != nil {
		return arch.Speculator{}, fmt.Errorf("not valid JSON (%w)", err)
	}
	if p.ModelType != "mlp_speculator" {
		return arch.Speculator{}, fmt.Errorf("model_type is %.40q, not mlp_speculator", p.ModelType)
	}
	if len(p.EmbDim) == 0 {
		return arch.Speculator{}, errors.New("emb_dim is missing")
	}
	c := arch.Speculator{Vocab: p.VocabSize, Predict: p.NPredict, Inner: p.InnerDim, Tied: p.TieWeights, ScaleInput: p.ScaleInput}
	if p.InputHiddenDim == 0 && p.Method == "" {
		c.Kind, c.Hidden = arch.MLP, p.EmbDim[0]
		if len(c.Inner) == 0 || c.Inner[0] == 0 {
			c.Inner = []int{c.Hidden}
		}
		return c, c.Validate()
	}
	c.Kind, c.Hidden = cmp.Or(p.Method, arch.RNN), p.InputHiddenDim
	c.TokenLayers, c.StateLayers = len(p.EmbDim)-1, len(p.ProjDim)-1
	if err := c.Validate(); err != nil {
		return arch.Speculator{}, err
	}
	if slices.ContainsFunc(slices.Concat(p.EmbDim, p.ProjDim), func(width int) bool { return width != c.Inner[0] }) {
		return arch.Speculator{}, fmt.Errorf("emb_dim %v and proj_dim %v do not match inner_dim %v", p.EmbDim, p.ProjDim, p.InnerDim)
	}
	if c.Kind == arch.LSTM && (!p.TieWeights || !p.TieLSTMEmbs) {
		return arch.Speculator{}, fmt.Errorf("%s is served only with tie_weights and tie_lstm_embs", arch.LSTM)
	}
	return c, nil
}
