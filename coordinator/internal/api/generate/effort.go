package generate

import (
	"context"
	"slices"
	"strings"

	"github.com/lockstep/lockstep/coordinator/internal/api/reply"
)

// Efforts lists the values of Conversation.ReasoningEffort, from the least to the most.
var Efforts = []string{noEffort, "minimal", "low", "medium", "high", "xhigh", "max"}

const noEffort = "none"

// effortSubstitutes maps each effort that a template refuses to the nearest one that it takes.
// Templates state their levels only in code, so it renders a short chat with each.
func effortSubstitutes(r renderer) map[string]string {
	if !strings.Contains(r.template.Source(), "reasoning_effort") {
		return nil
	}
	var taken []string
	for _, effort := range Efforts {
		input, err := r.inputOf(&Conversation{
			Messages: []Message{{Role: "user", Content: "Hello"}}, ReasoningEffort: effort, AddsGenerationPrompt: true,
		})
		if err == nil {
			_, err = r.template.Render(context.Background(), input)
		}
		// Harmony's template takes any word, but its models know only three.
		if err == nil && (r.dialect.think != reply.Channels || effort == "low" || effort == "medium" || effort == "high") {
			taken = append(taken, effort)
		}
	}
	substitutes := map[string]string{}
	for i, effort := range Efforts {
		if !slices.Contains(taken, effort) {
			substitutes[effort] = nearestEffort(i, taken)
		}
	}
	return substitutes
}

// nearestEffort prefers the higher of two that are as near, and never turns reasoning off. It may find none.
func nearestEffort(level int, taken []string) (nearest string) {
	least := len(Efforts)
	for _, effort := range taken {
		step := slices.Index(Efforts, effort) - level
		if distance := max(step, -step); effort != noEffort && distance <= least {
			nearest = effort
			least = distance
		}
	}
	return nearest
}
