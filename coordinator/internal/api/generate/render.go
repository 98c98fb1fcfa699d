package generate

import (
	"bytes"
	"cmp"
	"encoding/json"
	"slices"
	"strings"

	"github.com/lockstep/lockstep/internal/text/chat"
)

// renderer turns a conversation into a prompt.
type renderer struct {
	// template is nil if the model has none.
	template *chat.Template
	dialect  dialect
	defaults []Variable
	// efforts has a substitute for each reasoning effort that the template refuses.
	efforts map[string]string
}

// newRenderer takes a template that is nil if the model has none.
func newRenderer(cfg *Config) renderer {
	r := renderer{template: cfg.Template, defaults: cfg.Variables}
	if r.template == nil {
		r.dialect = dialectOf("", cfg.ToolCallParser, cfg.ReasoningParser)
		return r
	}
	r.dialect = dialectOf(r.template.Source(), cfg.ToolCallParser, cfg.ReasoningParser)
	r.dialect.needs = probeNeeds(r)
	r.efforts = effortSubstitutes(r)
	return r
}

// render leaves the text charged to the request.
func (r *renderer) render(p payer, c *Conversation) (text string, err error) {
	think := r.dialect.think
	last := c.continued()
	if last == nil || !r.dialect.writesItself(last) || len(c.Messages) == 1 {
		last = nil
	} else {
		earlier := *c
		earlier.Messages = c.Messages[:len(c.Messages)-1]
		earlier.ContinuesFinalMessage = false
		earlier.AddsGenerationPrompt = true
		c = &earlier
	}
	if text, err = r.runTemplate(p, c); err != nil {
		return "", err
	}
	switch {
	case last != nil:
		text = withoutEmptyThinking(text, think) + writeBeginning(last, think)
	case c.AddsGenerationPrompt && r.forbidsThinking(c):
		text = skipThinking(text, think)
	}
	return text, p.account.Reserve(int64(len(text)), "rendering its messages")
}

// forbidsThinking reports whether a request, or the operator, has switched thinking off.
func (r *renderer) forbidsThinking(c *Conversation) bool {
	return c.ThinkingBudget != nil && *c.ThinkingBudget == 0 || slices.Contains(c.variables(r.defaults, nil), Variable{"enable_thinking", "false"})
}

func (r *renderer) runTemplate(p payer, c *Conversation) (text string, err error) {
	const purpose = "rendering its messages"
	if r.template == nil {
		return "", c.Field.errorf("needs a chat template, and this model has none; start the server with --chat-template, or use /v1/completions")
	}
	var input chat.Input
	size := c.approximateBytes()
	err = p.spend(textCost(purpose, size, textCopies*size), func() (err error) {
		input, err = r.inputOf(c)
		return err
	})
	if err != nil {
		return "", err
	}
	size = len(input.Messages) + len(input.Tools) + len(input.Kwargs)
	if err := p.account.Reserve(int64(size), purpose); err != nil {
		return "", err
	}
	defer p.account.Release(int64(size))
	err = p.spend(textCost(purpose, size, chat.MemoryToRender(size)), func() (err error) {
		text, err = r.template.Render(p.ctx, input)
		if err != nil {
			return cmp.Or(p.ctx.Err(), c.Field.errorf("does not suit the chat template: %v", err))
		}
		return nil
	})
	return text, err
}

func (r *renderer) inputOf(c *Conversation) (chat.Input, error) {
	messages, tools := r.dialect.translate(c)
	input := chat.Input{Tools: tools, AddGenerationPrompt: c.AddsGenerationPrompt, ContinueFinalMessage: c.ContinuesFinalMessage}
	var members []string
	for _, v := range c.variables(r.defaults, r.efforts) {
		members = append(members, quote(v.Name)+":"+v.JSON)
	}
	if members != nil {
		input.Kwargs = json.RawMessage("{" + strings.Join(members, ",") + "}")
	}
	var err error
	input.Messages, err = marshal(messages)
	return input, err
}

// marshal writes JSON, leaving < > & as they are.
func marshal(value any) ([]byte, error) {
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(value)
	return bytes.TrimSuffix(out.Bytes(), []byte("\n")), err
}

func quote(text string) string {
	quoted, _ := marshal(text) // A string always encodes.
	return string(quoted)
}
