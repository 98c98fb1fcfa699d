package generate

import (
	"context"
	"slices"
	"strings"

	"github.com/lockstep/lockstep/internal/text/tokenizer"
)

// headers are the tokens with which a template ends one turn and opens the next. One that is not known is empty.
type headers struct{ user, assistant []int32 }

// headersOf renders a short chat, since templates state their headers only in code.
func headersOf(r renderer, t *tokenizer.Tokenizer) headers {
	const question, answer, nextQuestion = "Xquestion", "Xanswer", "Xnext"
	if r.template == nil || t == nil {
		return headers{}
	}
	input, err := r.inputOf(&Conversation{AddsGenerationPrompt: true, Messages: []Message{
		{Role: "user", Content: question}, {Role: "assistant", Content: answer}, {Role: "user", Content: nextQuestion},
	}})
	var text string
	if err == nil {
		text, err = r.template.Render(context.Background(), input)
	}
	_, text, _ = strings.Cut(text, question)
	beforeAnswer, text, _ := strings.Cut(text, answer)
	beforeQuestion, beforeGeneration, isWhole := strings.Cut(text, nextQuestion)
	if err != nil || !isWhole {
		return headers{}
	}
	// A past turn and the one that is to come may differ in what they show of thinking.
	same := 0
	for same < min(len(beforeAnswer), len(beforeGeneration)) && beforeAnswer[same] == beforeGeneration[same] {
		same++
	}
	// White space is left off, since it can join the text beside it in one token.
	encode := func(header string) []int32 { return t.Encode(strings.TrimSpace(header), false) }
	return headers{user: encode(beforeQuestion), assistant: encode(beforeAnswer[:same])}
}

// forks lists the positions, rising, at which later prompts are likely to leave this one. They are where the system
// message and tools end, and the assistant's last header. A template drops thinking once the user speaks again, so the
// header after the user's last message is one too. The conversation is nil if the client has rendered the prompt.
func (h headers) forks(prompt []int32, c *Conversation) (forks []int) {
	answers := endsOf(prompt, h.assistant)
	if len(answers) == 0 {
		return nil
	}
	if questions := endsOf(prompt[:answers[0]], h.user); len(questions) > 0 {
		forks = append(forks, questions[0])
	}
	last := len(answers) - 1
	return slices.Compact(append(forks, answers[max(0, last-answersSinceQuestion(c))], answers[last]))
}

// endsOf lists the position after each occurrence of a header.
func endsOf(prompt, header []int32) (ends []int) {
	for end := len(header); len(header) > 0 && end <= len(prompt); end++ {
		if prompt[end-1] == header[len(header)-1] && slices.Equal(prompt[end-len(header):end], header) {
			ends = append(ends, end)
		}
	}
	return ends
}

func answersSinceQuestion(c *Conversation) (answers int) {
	if c == nil {
		return 0
	}
	for _, m := range slices.Backward(c.Messages) {
		if m.Role == "user" && !strings.HasPrefix(strings.TrimSpace(m.Content), "<tool_response>") {
			break
		}
		if m.Role == "assistant" {
			answers++
		}
	}
	return answers
}
