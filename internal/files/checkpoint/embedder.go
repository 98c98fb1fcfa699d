package checkpoint

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/files/gguf"
	"github.com/lockstep/lockstep/internal/files/userfile"
)

// ModulesFile lists the steps of a model that sentence-transformers has saved.
const ModulesFile = "modules.json"

const (
	sentenceModelFile = "config_sentence_transformers.json"
	sentenceInputFile = "sentence_bert_config.json"
)

// Embedder is what a model's files say of its vectors and scores, beyond the forward pass.
type Embedder struct {
	// Pooling is empty unless the files name one.
	Pooling arch.Pooling
	// Normalize gives a vector the length 1, and Sigmoid makes a classifier's score a probability.
	Normalize, Sigmoid bool
	// Dimensions is how much of a vector is kept, and MaxTokens is the length that the model was trained for. Either can be zero.
	Dimensions, MaxTokens int
	// Prompt goes before every text, which is then put in lower case if Lowercase is set.
	Prompt    string
	Lowercase bool
}

// module is an entry of ModulesFile.
type module struct{ Path, Type string }

// kind is the last part of the type's name, because sentence-transformers has moved its classes more than once.
func (m module) kind() string {
	if !strings.HasPrefix(m.Type, "sentence_transformers.") {
		return m.Type
	}
	return m.Type[strings.LastIndexByte(m.Type, '.')+1:]
}

func (m module) configFile() string { return path.Join(m.Path, ConfigFile) }

func readModules(dir string) (modules []module, err error) {
	err = readOptional(filepath.Join(dir, ModulesFile), &modules)
	if i := slices.IndexFunc(modules, func(m module) bool { return !fs.ValidPath(m.configFile()) }); i >= 0 {
		return nil, fmt.Errorf("%s: the path %.80q leaves the model's folder: correct it", filepath.Join(dir, ModulesFile), modules[i].Path)
	}
	return modules, err
}

func readOptional(path string, targets ...any) error {
	if err := userfile.ReadJSON(path, targets...); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// EmbedderFiles lists the further files that ReadEmbedder looks for in a folder, given its ModulesFile.
func EmbedderFiles(dir string) []string {
	modules, _ := readModules(dir) // ReadEmbedder reports what is wrong with it
	if len(modules) == 0 {
		return nil
	}
	names := []string{sentenceModelFile, sentenceInputFile}
	if i := slices.IndexFunc(modules, func(m module) bool { return m.kind() == "Pooling" }); i >= 0 {
		names = append(names, modules[i].configFile())
	}
	return names
}

// ReadEmbedder reads a GGUF file's keys, or the files that sentence-transformers puts in a folder. Any of them can be absent.
func ReadEmbedder(model string) (Embedder, error) {
	e := Embedder{Normalize: true, Sigmoid: true}
	if gguf.IsFile(model) {
		return gguf.Read(model, func(h *gguf.Header) (_ Embedder, err error) {
			e.Sigmoid = false // llama.cpp gives the logit
			e.Pooling, err = ggufPooling(h)
			return e, err
		})
	}
	modules, err := readModules(model)
	if err != nil {
		return e, err
	}
	var s sentenceSettings
	if err := s.read(model, len(modules) > 0); err != nil {
		return e, err
	}
	if err := s.apply(&e); err != nil {
		return e, fmt.Errorf("%s: %w", model, err)
	}
	return e, e.readPipeline(model, modules)
}

// readPipeline takes the model itself, then at most its pooling, and then at most a normalization.
func (e *Embedder) readPipeline(dir string, modules []module) (err error) {
	pipeline := []string{"Transformer", "Pooling", "Normalize"}
	for i, m := range modules {
		if i >= len(pipeline) || m.kind() != pipeline[i] || i == 0 && m.configFile() != ConfigFile {
			return fmt.Errorf("%s: the module %.80q in %.80q is not supported: use a model with only Transformer, Pooling and Normalize",
				filepath.Join(dir, ModulesFile), m.Type, m.Path)
		}
	}
	if len(modules) < 2 {
		return nil
	}
	e.Normalize = len(modules) == len(pipeline)
	file := filepath.Join(dir, filepath.FromSlash(modules[1].configFile()))
	var keys map[string]any
	if err := userfile.ReadJSON(file, &keys); errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%s lacks %s, which says how its vectors are pooled: download it", dir, modules[1].configFile())
	} else if err != nil {
		return err
	}
	if e.Pooling, err = poolingOf(keys); err != nil {
		return fmt.Errorf("%s: %w", file, err)
	}
	if e.Prompt != "" && keys["include_prompt"] == false {
		return fmt.Errorf("%s: %w", file, unsupported("include_prompt", false, "no default prompt, or one that is pooled with the text"))
	}
	return nil
}

// poolingOf reads pooling_mode, or else the older switch for each mode.
func poolingOf(keys map[string]any) (arch.Pooling, error) {
	var modes []string
	switch given := keys["pooling_mode"].(type) {
	case string:
		modes = []string{given}
	case []any:
		for _, mode := range given {
			modes = append(modes, fmt.Sprint(mode))
		}
	default:
		for key, value := range keys {
			if mode, ok := strings.CutPrefix(key, "pooling_mode_"); ok && value == true {
				modes = append(modes, mode)
			}
		}
	}
	slices.Sort(modes)
	switch mode := strings.Join(modes, " and "); mode {
	case "cls", "cls_token":
		return arch.PoolFirst, nil
	case "mean", "mean_tokens", "":
		return arch.PoolMean, nil
	case "lasttoken":
		return arch.PoolLast, nil
	default:
		return "", unsupported("pooling_mode", mode, "one of cls, mean and lasttoken")
	}
}

// sentenceSettings is what sentence-transformers reads from four files.
type sentenceSettings struct {
	config struct {
		OldActivation string `json:"sbert_ce_default_activation_function"`
		Own           struct {
			Activation string `json:"activation_fn"`
		} `json:"sentence_transformers"`
	}
	model struct {
		Activation    string            `json:"activation_fn"`
		Prompts       map[string]string `json:"prompts"`
		DefaultPrompt string            `json:"default_prompt_name"`
		Dimensions    int               `json:"truncate_dim"`
	}
	input struct {
		MaxTokens  int            `json:"max_seq_length"`
		Lowercase  bool           `json:"do_lower_case"`
		Modalities map[string]any `json:"modality_config"`
		Processing map[string]any `json:"processing_kwargs"`
	}
	// Since version 5.4 the trained length is saved only with the tokenizer, where "no limit" is 1e30.
	tokenizer struct {
		MaxTokens float64 `json:"model_max_length"`
	}
}

func (s *sentenceSettings) read(dir string, hasModules bool) error {
	if err := readOptional(filepath.Join(dir, ConfigFile), &s.config); err != nil || !hasModules {
		return err
	}
	return cmp.Or(
		readOptional(filepath.Join(dir, sentenceModelFile), &s.model), readOptional(filepath.Join(dir, sentenceInputFile), &s.input),
		readOptional(filepath.Join(dir, "tokenizer_config.json"), &s.tokenizer))
}

func (s *sentenceSettings) apply(e *Embedder) error {
	e.MaxTokens = cmp.Or(s.input.MaxTokens, int(min(s.tokenizer.MaxTokens, maxSize)))
	e.Dimensions, e.Lowercase = s.model.Dimensions, s.input.Lowercase
	prompt, hasPrompt := s.model.Prompts[s.model.DefaultPrompt]
	e.Prompt = prompt
	activation := cmp.Or(s.model.Activation, s.config.Own.Activation, s.config.OldActivation, "torch.nn.Sigmoid")
	e.Sigmoid = strings.HasSuffix(activation, ".Sigmoid")
	switch {
	case !strings.HasPrefix(activation, "torch.") || !e.Sigmoid && !strings.HasSuffix(activation, ".Identity"):
		return unsupported("activation_fn", activation, "torch's Sigmoid or Identity")
	case s.model.DefaultPrompt != "" && !hasPrompt:
		return fmt.Errorf("default_prompt_name %.40q is not among the prompts in %s: correct it", s.model.DefaultPrompt, sentenceModelFile)
	case e.MaxTokens < 0 || e.Dimensions < 0:
		return errors.New("max_seq_length and truncate_dim cannot be negative: correct them")
	case s.input.Modalities["message"] != nil:
		return unsupported("modality_config", "message", "plain texts as its inputs, and no chat template around them")
	case len(s.input.Processing) > 0:
		return unsupported("processing_kwargs", s.input.Processing, "none")
	}
	return nil
}
