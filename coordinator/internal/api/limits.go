package api

// The limits, which docs/api.md states.
const (
	maxChoices        = 128  // n
	maxSequences      = 1024 // n times the prompts
	defaultLogprobs   = 20   // the most, unless --max-logprobs says otherwise
	mostLogprobs      = 1000
	maxStopStrings    = 128
	maxStopBytes      = 1024
	maxStopTokens     = 1024
	maxBiasedTokens   = 4096
	maxMessages       = 8192
	maxContentParts   = 1024 // of one message
	maxTools          = 512  // and calls in one message
	maxSaltRunes      = 1024
	maxDetokenized    = 1 << 20
	maxTemplateKwargs = 256
)
