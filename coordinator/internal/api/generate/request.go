package generate

import (
	"fmt"

	"github.com/lockstep/lockstep/coordinator/internal/api/reply"
	"github.com/lockstep/lockstep/internal/files/checkpoint"
	"github.com/lockstep/lockstep/internal/wire"
)

// Request is what to generate, whichever protocol asked for it. Its decoder has checked each value's type and range.
type Request struct {
	// ID names the request in traces and reports.
	ID string
	// Priority orders requests, the lowest first.
	Priority  int
	CacheSalt string

	Input Input
	// KeepLast cuts each prompt to so many of its last tokens. It may be AsManyAsFit, and zero cuts nothing.
	KeepLast int
	// Choices is how many replies each prompt gets.
	Choices int

	Params wire.Params
	// IsSeeded says that Params has the client's seed. Otherwise each prompt is given its own.
	IsSeeded bool

	// MaxTokens may be AsManyAsFit. It is lowered to what the context has room for, unless Fields names it.
	MaxTokens, MinTokens int
	// ModelsLimit lowers MaxTokens, unless it is zero. Whoever sets a limit of their own clears it.
	ModelsLimit int
	StopTexts   []string
	StopTokens  []int32
	IgnoresEOS  bool
	// Format holds a reply that is not a tool call to a grammar. It may be nil.
	Format *Constraint

	Output Output
	Fields Fields
}

// AsManyAsFit is a count of tokens that only the context limits.
const AsManyAsFit = -1

// DefaultRequest has the model's own sampling settings, for a decoder to change.
func DefaultRequest(model checkpoint.Generation) Request {
	return Request{
		Choices: 1, ModelsLimit: orElse(model.MaxNewTokens, 0),
		Params: wire.Params{
			Temperature:       orElse(model.Temperature, 1),
			TopK:              max(0, orElse(model.TopK, 0)),
			TopP:              orElse(model.TopP, 1),
			MinP:              orElse(model.MinP, 0),
			RepetitionPenalty: orElse(model.RepetitionPenalty, 1),
			PresencePenalty:   orElse(model.PresencePenalty, 0),
			FrequencyPenalty:  orElse(model.FrequencyPenalty, 0),
		},
		Output: Output{SkipsSpecialTokens: orElse(model.SkipSpecialTokens, true), Logprobs: wire.NoLogprobs, PromptLogprobs: wire.NoLogprobs},
	}
}

func orElse[T any](given *T, fallback T) T {
	if given == nil {
		return fallback
	}
	return *given
}

// Input is either prompts or a conversation.
type Input struct {
	Prompts      []Source
	Conversation *Conversation
	// AddsSpecialTokens puts the tokens that the model wants, such as BOS, around each text.
	AddsSpecialTokens bool
	// IsPlain has Tokenize take the spelling of a special token for ordinary text.
	IsPlain bool
}

// Source is one prompt, as text or as token ids.
type Source struct {
	Field  Field
	IsText bool
	Text   string
	Tokens []int32
	// Infill is nil unless the text is the prefix of a gap to fill.
	Infill *Infill
}

// Output says what the choices hold.
type Output struct {
	IsStreamed bool
	// IsRepeated says that a stream ends with all of its text again, which is therefore kept.
	IsRepeated bool

	Lines LineLimits
	// KeepsThinking leaves reasoning in the content.
	KeepsThinking bool

	KeepsStopText      bool
	SkipsSpecialTokens bool
	HasTokenIDs        bool
	HasEcho            bool
	// These count the candidates to report beside each token, or are wire.NoLogprobs.
	Logprobs, PromptLogprobs int
}

func (o *Output) keepsTokens() bool { return o.HasTokenIDs || o.Logprobs != wire.NoLogprobs }

// Fields has the protocol's names for settings that may turn out to be at fault.
type Fields struct {
	// MaxTokens is empty if the limit is a default, and not the client's.
	MaxTokens                        Field
	MinTokens, StopTexts, IgnoresEOS Field
}

// Field is the path of a value in the client's request, such as messages[2].content.
type Field string

// errorf continues a sentence that starts with the field's name.
func (f Field) errorf(format string, args ...any) error {
	return &mistake{f, string(f) + " " + fmt.Sprintf(format, args...)}
}

// mistake is a fault of the request's own. Its message may quote the request, so it is not for logs.
type mistake struct {
	field   Field
	message string
}

func (m *mistake) Error() string { return m.message }

// InvalidField makes the error a client's mistake, with a status of 400.
func (m *mistake) InvalidField() string { return string(m.field) }

// ConstraintKind says how a Constraint is written.
type ConstraintKind uint8

// The kinds.
const (
	AnyObject ConstraintKind = iota
	EmptyObject
	Schema
	Regex
	OneOf
)

// Constraint is a set of texts that a reply, or a call's arguments, must be among.
type Constraint struct {
	Kind ConstraintKind
	// Source is the JSON schema or the pattern, and Options are the texts of OneOf.
	Source  string
	Options []string
	// SentBytes is its size as the client wrote it, which counts against grammar.MaxSchemaBytes.
	SentBytes int
	// Field holds the source, and Owner is the field that asked for a constraint.
	Field, Owner Field

	// notation is set for the arguments of a call that is not written as JSON.
	notation *reply.CallFormat
}
