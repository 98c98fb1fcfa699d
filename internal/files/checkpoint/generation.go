package checkpoint

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"

	"github.com/lockstep/lockstep/internal/files/gguf"
	"github.com/lockstep/lockstep/internal/files/userfile"
)

// GenerationFile is the name of the optional file that holds a model's sampling defaults.
const GenerationFile = "generation_config.json"

// Generation is what a model asks of requests that do not say otherwise. A nil field is not set.
type Generation struct {
	EOS               []int32  `json:"-"` // each of these ends a sequence
	Temperature       *float32 `json:"temperature"`
	TopP              *float32 `json:"top_p"`
	TopK              *int     `json:"top_k"`
	MinP              *float32 `json:"min_p"`
	RepetitionPenalty *float32 `json:"repetition_penalty"`
	PresencePenalty   *float32 `json:"presence_penalty"`
	FrequencyPenalty  *float32 `json:"frequency_penalty"`
	SkipSpecialTokens *bool    `json:"skip_special_tokens"`
	MaxNewTokens      *int     `json:"max_new_tokens"`
	// IsOperators makes MaxNewTokens bind requests that ask for more, too.
	IsOperators bool `json:"-"`
	// Unused names the file's keys that would change what transformers generates. vLLM does not read them either.
	Unused []string `json:"-"`
}

// ReadGeneration reads a GGUF file's keys, or a folder's generation_config.json and the EOS tokens of its config.json.
// Any of them can be absent.
func ReadGeneration(model string) (Generation, error) {
	if gguf.IsFile(model) {
		return gguf.Read(model, ggufGeneration)
	}
	return readGeneration(model)
}

func readGeneration(dir string) (Generation, error) {
	var g Generation
	var own, model struct {
		EOS  tokenIDs `json:"eos_token_id"`
		Text struct {
			EOS tokenIDs `json:"eos_token_id"`
		} `json:"text_config"`
	}
	var keys configKeys
	path := filepath.Join(dir, GenerationFile)
	for _, err := range []error{userfile.ReadJSON(path, &g, &own, &keys), userfile.ReadJSON(filepath.Join(dir, ConfigFile), &model)} {
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return Generation{}, err
		}
	}
	for _, id := range slices.Concat(own.EOS, model.EOS, model.Text.EOS) {
		if id >= 0 && !slices.Contains(g.EOS, id) { // some files write -1 for none
			g.EOS = append(g.EOS, id)
		}
	}
	g.Unused = keys.among(unusedGenerationKeys)
	if problem := g.outOfRange(); problem != "" {
		return Generation{}, fmt.Errorf("%s: %s: correct or remove it", path, problem)
	}
	return g, nil
}

func (g Generation) outOfRange() string {
	switch {
	case g.Temperature != nil && *g.Temperature < 0:
		return "temperature must be at least 0"
	case g.TopP != nil && (*g.TopP <= 0 || *g.TopP > 1):
		return "top_p must be above 0 and at most 1"
	case g.TopK != nil && *g.TopK < -1:
		return "top_k must be at least -1"
	case g.MinP != nil && (*g.MinP < 0 || *g.MinP > 1):
		return "min_p must be from 0 to 1"
	case g.RepetitionPenalty != nil && *g.RepetitionPenalty <= 0:
		return "repetition_penalty must be above 0"
	case g.PresencePenalty != nil && (*g.PresencePenalty < -2 || *g.PresencePenalty > 2):
		return "presence_penalty must be from -2 to 2"
	case g.FrequencyPenalty != nil && (*g.FrequencyPenalty < -2 || *g.FrequencyPenalty > 2):
		return "frequency_penalty must be from -2 to 2"
	case g.MaxNewTokens != nil && *g.MaxNewTokens < 1:
		return "max_new_tokens must be at least 1"
	}
	return ""
}

// tokenIDs is written as one id or as a list.
type tokenIDs []int32

func (ids *tokenIDs) UnmarshalJSON(text []byte) error {
	if !bytes.HasPrefix(text, []byte("[")) && string(text) != "null" {
		text = slices.Concat([]byte("["), text, []byte("]"))
	}
	if json.Unmarshal(text, (*[]int32)(ids)) != nil {
		return errors.New("eos_token_id must be a token id or a list of them")
	}
	return nil
}
