package decode

// These are the limits on a request's fields, which docs/api.md states.
const (
	MaxMessages     = 8192
	MaxContentParts = 1024
	// MaxTools also limits the calls in one message.
	MaxTools = 512

	maxChoices = 128
	// maxSequences limits n times the prompts.
	maxSequences      = 1024
	maxStopStrings    = 128
	maxStopBytes      = 1024
	maxStopTokens     = 1024
	maxBiasedTokens   = 4096
	maxSaltRunes      = 1024
	maxTemplateKwargs = 256
	maxOptions        = 1 << 16
)
