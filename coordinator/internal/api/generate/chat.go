package generate

import (
	"strings"

	"github.com/lockstep/lockstep/coordinator/internal/api/reply"
	"github.com/lockstep/lockstep/coordinator/internal/grammar"
)

// prepareConversation gives a job its one prompt, and says how to read the reply.
func (g *Generator) prepareConversation(j *Job, p *prompter, c *compiler) (*grammar.State, error) {
	conversation := p.request.Input.Conversation
	if err := g.vocabulary.need(conversation.Field); err != nil {
		return nil, err
	}
	if err := p.checkSize(conversation.Field, conversation.leastBytes()); err != nil {
		return nil, err
	}
	text, err := g.renderer.render(p.payer, conversation)
	if err != nil {
		return nil, err
	}
	defer p.account.Release(int64(len(text)))
	s := g.shapeOf(p.request, text)
	if g.keepsThinking(p.request) && s.isWhole() {
		// Thinking would be part of the content, which the grammar holds, so there can be none.
		if s.isThinking {
			text += s.think.Closing
		}
		s.isThinking = false
		s.mayThink = false
	}
	// The prompt comes first, so that the context's length bounds the work on a continued message.
	if j.prompts, err = p.prompts([]Source{{Field: conversation.Field, IsText: true, Text: text}}); err != nil {
		return nil, err
	}
	state, err := c.start(p.request, s)
	if err != nil {
		return nil, err
	}
	j.showsTags = true
	j.thinkingBudget = s.budget
	j.syntax, err = g.syntaxOf(p, s)
	return state, err
}

func (g *Generator) keepsThinking(r *Request) bool {
	return g.config.ReasoningParser == noParser || r.Output.KeepsThinking
}

func (g *Generator) shapeOf(r *Request, prompt string) *shape {
	c, d := r.Input.Conversation, &g.renderer.dialect
	s := &shape{
		format: r.Format, tools: &c.Tools, calls: d.calls, think: d.think, beginning: beginningOf(c, prompt, d.think),
		budget: c.ThinkingBudget, budgetField: c.BudgetField,
	}
	s.mayThink = (d.thinks || s.budget != nil) && !s.isPastThinking && !g.renderer.forbidsThinking(c)
	if s.budget == nil && g.config.ThinkingBudget > 0 {
		s.budget = new(g.config.ThinkingBudget)
		s.budgetField = "--thinking-token-budget"
	}
	return s
}

// syntaxOf has all but the stop strings.
func (g *Generator) syntaxOf(p *prompter, s *shape) (syntax reply.Syntax, err error) {
	mayOpen := s.isThinking || s.mayThink || !s.isWhole()
	if s.think == reply.Channels || mayOpen && !g.keepsThinking(p.request) {
		syntax = reply.Syntax{Think: s.think, IsThinking: s.isThinking, ContinuesThought: s.hasThought, ShowsThinking: g.keepsThinking(p.request)}
	}
	if s.tools.Choice == NoTool {
		return syntax, nil
	}
	syntax.Calls = s.calls
	syntax.SingleCall = s.tools.IsSingle
	if syntax.Tools, err = signaturesOf(p.payer, s.tools.Callable, s.calls); err != nil {
		return syntax, err
	}
	// Without a tag, the JSON that a message has begun need not be a call.
	if s.answer == "" || s.calls.Tag() == "" && s.tools.Choice != SomeTool {
		return syntax, nil
	}
	const purpose = "its reply"
	err = p.spend(textCost(purpose, len(s.answer), textCopies*len(s.answer)), func() error {
		syntax.BegunCall = strings.Clone(reply.UnfinishedCall(&syntax, s.answer))
		return nil
	})
	if err != nil {
		return syntax, err
	}
	return syntax, p.account.Reserve(int64(textCopies*len(syntax.BegunCall)*p.request.Choices), purpose)
}

// setStops lets stop strings end only the answer, except for those that have a tag of the thinking in them.
func setStops(syntax *reply.Syntax, r *Request) {
	var plain, raw []string
	for _, text := range cloneAll(r.StopTexts) {
		if think := syntax.Think; think != nil && (strings.Contains(text, think.Open) || strings.Contains(text, think.Close)) {
			raw = append(raw, text)
		} else {
			plain = append(plain, text)
		}
	}
	syntax.Stops = reply.NewStops(plain, r.Output.KeepsStopText)
	syntax.RawStops = reply.NewStops(raw, r.Output.KeepsStopText)
}
