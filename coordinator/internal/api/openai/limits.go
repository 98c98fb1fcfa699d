package openai

// These are the limits on a request's fields, which docs/api.md states.
const (
	maxChoices = 128
	// maxSequences limits n times the prompts.
	maxSequences    = 1024
	maxStopStrings  = 128
	maxStopBytes    = 1024
	maxStopTokens   = 1024
	maxBiasedTokens = 4096
	maxMessages     = 8192
	maxContentParts = 1024
	// maxTools also limits the calls in one message.
	maxTools          = 512
	maxSaltRunes      = 1024
	maxDetokenized    = 1 << 20
	maxTemplateKwargs = 256
	maxOptions        = 1 << 16
)
