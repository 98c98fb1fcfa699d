package workload

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
)

// Each list has the names that the formats of aiperf, guidellm, vLLM and the public traces give to one thing, the preferred one first.
var (
	textKeys      = strings.Fields("prompt text_input text texts instruction question input context content")
	systemKeys    = strings.Fields("system system_prompt prefix")
	messagesKeys  = strings.Fields("messages chat_messages conversation")
	inputLenKeys  = strings.Fields("input_length input_len input_tokens input_tokens_count prompt_len prompt_length prompt_tokens prompt_tokens_count request_tokens context_tokens num_prefill_tokens isl")
	outputLenKeys = strings.Fields(`max_tokens max_completion_tokens max_output_tokens max_new_tokens n_predict output_length output_len output_tokens
		output_tokens_count expected_output_len completion_tokens completion_tokens_count response_tokens generated_tokens num_decode_tokens osl`)
	sessionKeys = strings.Fields("session_id")
	// timeKeys are in milliseconds unless they are in secondsKeys, or the record is of a trace that counts seconds.
	timeKeys    = strings.Fields("timestamp timestamp_ms relative_timestamp arrived_at")
	secondsKeys = strings.Fields("relative_timestamp arrived_at parent_chat_id request_tokens")
	// bodyKeys hold a whole request, and extraKeys more fields of one.
	bodyKeys  = strings.Fields("body payload")
	extraKeys = strings.Fields("extra extra_body sampling_params")
)

// numberKeys and fieldKeys are sent as they are, except that a number may have been written as a string.
var (
	numberKeys = strings.Fields(`temperature top_p top_k min_p typical_p seed min_tokens top_logprobs prompt_logprobs presence_penalty
		frequency_penalty repetition_penalty repeat_penalty thinking_token_budget priority dimensions`)
	fieldKeys = strings.Fields(`stop stop_token_ids ignore_eos logit_bias logprobs bad_words allowed_token_ids echo suffix
		tools tool_choice parallel_tool_calls response_format structured_outputs guided_json guided_regex guided_choice guided_grammar
		chat_template_kwargs reasoning_effort add_generation_prompt continue_final_message skip_special_tokens cache_salt encoding_format`)
)

// labelKeys describe a record and say nothing of its request, or say what the tester decides.
var labelKeys = strings.Fields("id type category source method url stream stream_options turn log_type total_tokens duration")

var (
	// requestWord matches a word that makes an unknown key likely to be about the request, and not a label.
	requestWord = regexp.MustCompile(`(^|_)(tokens?|len|length|max|min|top|temp|penalty|params|prompts?|turns?|stop|schema|grammar|lora|` +
		`tools?|functions|images?|img|picture|photo|audios?|videos?|timestamp|arrival|delay|hash|n|best_of|mirostat)(_|$)`)
	wordStart = regexp.MustCompile(`([a-z0-9])([A-Z])`)
)

// knownKeys has each key of the lists under its letters alone.
var knownKeys = func() map[string]string {
	known := map[string]string{}
	for _, key := range slices.Concat(textKeys, systemKeys, messagesKeys, inputLenKeys, outputLenKeys, timeKeys, numberKeys, fieldKeys, labelKeys) {
		known[strings.ReplaceAll(key, "_", "")] = key
	}
	return known
}()

// snakeCase gives "Request tokens", "ContextTokens" and "CONTEXTTOKENS" the form of the other keys.
func snakeCase(key string) string {
	if strings.ContainsFunc(key, func(r rune) bool { return r != '_' && (r < 'a' || r > 'z') }) {
		key = strings.ToLower(wordStart.ReplaceAllString(strings.TrimSpace(key), "${1}_$2"))
		key = strings.ReplaceAll(strings.ReplaceAll(key, " ", "_"), "-", "_")
	}
	return cmp.Or(knownKeys[key], key)
}

func isText(key string) bool {
	return slices.Contains(textKeys, snakeCase(key)) && key != "texts" || slices.Contains(systemKeys, snakeCase(key))
}

func givesPrompt(key string) bool {
	return slices.Contains(slices.Concat(textKeys, messagesKeys, inputLenKeys, bodyKeys, []string{"conversations", "turns"}), snakeCase(key))
}

func isLabel(key string) bool {
	return slices.Contains(labelKeys, key) || strings.HasSuffix(key, "_id")
}
