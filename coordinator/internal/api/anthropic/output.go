package anthropic

import (
	"strings"

	"github.com/lockstep/lockstep/coordinator/internal/api/field"
	"github.com/lockstep/lockstep/coordinator/internal/api/generate"
	"github.com/lockstep/lockstep/coordinator/internal/api/httpx"
	"github.com/lockstep/lockstep/coordinator/internal/api/reply"
	"github.com/lockstep/lockstep/coordinator/internal/request"
)

// signature stands where Anthropic signs a thinking block. Clients drop a block that has none, and nothing here checks it.
const signature = "bG9ja3N0ZXA="

// messageFormat writes a reply as content blocks.
type messageFormat struct {
	id, model string
	identity  httpx.Identity
	// context is the model's, and maxTokens is the request's limit.
	context, maxTokens int
	showsThinking      bool

	// blocks counts those that a stream has begun. The last of them is open, and its text is of this kind.
	blocks int
	kind   reply.Kind
}

// textKind is the kind of the parts that continue a block which a part has begun.
func textKind(first reply.Part) reply.Kind {
	if first.Kind == reply.Call {
		return reply.Arguments
	}
	return first.Kind
}

func (f *messageFormat) SendChunk(x *httpx.Exchange, c *generate.Choice) {
	if !c.HasBegun {
		message := f.message(httpx.List{}).With("stop_reason", nil).With("stop_sequence", nil)
		x.Event("message_start", typed("message_start").With("message", message.With("usage", usageOf(c))))
	}
	for _, part := range c.Parts {
		if f.blocks == 0 || part.Kind != f.kind {
			f.startBlock(x, part)
		}
		switch {
		case part.Kind == reply.Content:
			f.sendDelta(x, typed("text_delta").With("text", part.Text))
		case part.Kind == reply.Arguments:
			f.sendDelta(x, typed("input_json_delta").With("partial_json", part.Text))
		case part.Kind == reply.Reasoning && f.showsThinking:
			f.sendDelta(x, typed("thinking_delta").With("thinking", part.Text))
		}
	}
}

func (f *messageFormat) startBlock(x *httpx.Exchange, first reply.Part) {
	f.stopBlock(x)
	f.blocks++
	f.kind = textKind(first)
	x.Event("content_block_start", typed("content_block_start").With("index", f.blocks-1).With("content_block", f.block(f.blocks-1, first, "", "")))
}

func (f *messageFormat) sendDelta(x *httpx.Exchange, delta httpx.Object) {
	x.Event("content_block_delta", typed("content_block_delta").With("index", f.blocks-1).With("delta", delta))
}

func (f *messageFormat) stopBlock(x *httpx.Exchange) {
	if f.blocks == 0 {
		return
	}
	if f.kind == reply.Reasoning {
		f.sendDelta(x, typed("signature_delta").With("signature", signature))
	}
	x.Event("content_block_stop", typed("content_block_stop").With("index", f.blocks-1))
}

func (f *messageFormat) SendEnd(x *httpx.Exchange, choices []generate.Choice) {
	if f.blocks == 0 {
		f.startBlock(x, reply.Part{Kind: reply.Content})
	}
	f.stopBlock(x)
	c := &choices[0]
	x.Event("message_delta", typed("message_delta").With("delta", f.withOutcome(httpx.NewObject(), c)).With("usage", usageOf(c)))
	x.Event("message_stop", typed("message_stop"))
}

func (*messageFormat) SendFailure(x *httpx.Exchange, cause *httpx.Error) {
	x.Event("error", errorBody(cause))
}

func (f *messageFormat) Whole(choices []generate.Choice) any {
	c := &choices[0]
	var blocks []httpx.Object
	for parts := c.Parts; len(parts) > 0; {
		first := parts[0]
		if first.Kind == reply.Call {
			parts = parts[1:]
		}
		var text strings.Builder
		for len(parts) > 0 && parts[0].Kind == textKind(first) {
			if first.Kind != reply.Reasoning || f.showsThinking {
				text.WriteString(parts[0].Text)
			}
			parts = parts[1:]
		}
		blocks = append(blocks, f.block(len(blocks), first, text.String(), signature))
	}
	if blocks == nil {
		blocks = append(blocks, f.block(0, reply.Part{Kind: reply.Content}, "", ""))
	}
	message := f.message(httpx.List{Len: len(blocks), Item: func(i int) any { return blocks[i] }})
	return f.withOutcome(message, c).With("usage", usageOf(c))
}

// block is the content block that a part begins, with its text. A call that was cut short has no input.
func (f *messageFormat) block(index int, first reply.Part, text, signature string) httpx.Object {
	switch first.Kind {
	case reply.Content:
		return typed("text").With("text", text)
	case reply.Reasoning:
		return typed("thinking").With("thinking", text).With("signature", signature)
	}
	if !field.IsObject(text) {
		text = "{}"
	}
	return typed("tool_use").With("id", "toolu_"+f.identity.Part("call", 0, index)).With("name", first.Text).With("input", httpx.Verbatim(text))
}

func (f *messageFormat) message(content httpx.List) httpx.Object {
	return typed("message").With("id", f.id).With("role", "assistant").With("model", f.model).With("content", content)
}

func (f *messageFormat) withOutcome(o httpx.Object, c *generate.Choice) httpx.Object {
	u := c.Usage()
	reason := "end_turn"
	var sequence any
	switch stop, isStopText := c.StopReason.(string); {
	case c.Finish == request.Length && u.Generated != f.maxTokens && u.Prompt+u.Generated >= f.context:
		reason = "model_context_window_exceeded"
	case c.Finish == request.Length:
		reason = "max_tokens"
	case isStopText:
		reason = "stop_sequence"
		sequence = stop
	case c.Calls() > 0:
		reason = "tool_use"
	}
	return o.With("stop_reason", reason).With("stop_sequence", sequence)
}

// usageOf leaves cached tokens out of the input's count, as Anthropic does.
func usageOf(c *generate.Choice) httpx.Object {
	u := c.Usage()
	usage := httpx.NewObject().With("input_tokens", u.Prompt-u.Cached).With("output_tokens", u.Generated)
	return usage.With("cache_read_input_tokens", u.Cached).With("cache_creation_input_tokens", 0)
}
