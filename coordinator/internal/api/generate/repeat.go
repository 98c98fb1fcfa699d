package generate

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"

	"github.com/lockstep/lockstep/internal/wire"
)

// Choices counts those of all its prompts.
func (j *Job) Choices() int { return len(j.request.Sequences) }

// MakeRepeatable has a streamed job send its choices a token at a time, so that another run sends the same, however its
// steps fall. It takes the seeds of an earlier run, or nil, and returns the seeds that the server has chosen.
func (j *Job) MakeRepeatable(earlier []uint64) (seeds []uint64) {
	j.isTokenwise = true
	if j.isSeeded {
		return nil
	}
	for i := range j.prompts {
		if i < len(earlier) {
			j.prompts[i].seed = earlier[i]
		}
		seeds = append(seeds, j.prompts[i].seed)
	}
	perPrompt := j.Choices() / len(j.prompts)
	for i := range j.request.Sequences {
		j.request.Sequences[i].Params.Seed = seeds[i/perPrompt]
	}
	return seeds
}

// Fingerprint is a hash of the prompts, and of the settings that decide what follows them on a route.
func (j *Job) Fingerprint(route string, stopTexts []string) uint64 {
	sum, first := sha256.New(), &j.request.Sequences[0]
	_, _ = fmt.Fprintf(sum, "%q %q %d %d %v %t", route, stopTexts, j.Choices(), first.MinTokens, first.StopTokens, first.Grammar != nil)
	sum.Write(wire.Encode(&first.Params))
	for i := range j.prompts {
		p := &j.prompts[i]
		_, _ = fmt.Fprintln(sum, p.seed, p.maxTokens, len(p.Tokens))
		_ = binary.Write(sum, binary.LittleEndian, p.Tokens) // A hash takes any write.
	}
	return binary.LittleEndian.Uint64(sum.Sum(nil))
}
