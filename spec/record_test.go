package spec

import (
	"bytes"
	"flag"
	"os"
	"slices"
	"testing"
)

var update = flag.Bool("update", false, "write the golden files that are missing")

func golden(t *testing.T, name string, record []byte) []byte {
	path := "testdata/" + name
	if _, err := os.Stat(path); err != nil && *update {
		if err := os.WriteFile(path, record, 0o644); err != nil {
			t.Fatal(err)
		}
	}
	stored, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return stored
}

func recordOf(p *Policy, salt string, prompt, response []int32) []byte {
	q := p.Start(TenantOf(salt), prompt, true)
	p.Advance(q, response, 0, 0)
	return p.ResponseRecord(q)
}

func TestVersion1ResponseIsDraftedForItsSaltAlone(t *testing.T) {
	prompt, response := []int32{7, 8, 9}, []int32{1, 2, 3, 4, 5, 6}
	stored := golden(t, "response.v1", recordOf(newWorld(t, suffixOnly, 0).policy, "secret", prompt, response))
	if bytes.Contains(stored, []byte("secret")) {
		t.Error("the salt is stored")
	}
	p := newWorld(t, suffixOnly, 0).policy
	p.Learn(stored)
	p.lookups.beginStep()
	for salt, want := range map[string][]int32{"secret": response, "other": nil} {
		if got := p.lookups.guess(p.Start(TenantOf(salt), prompt, true), 6).tokens; !slices.Equal(got, want) {
			t.Errorf("salt %q drafts %v, want %v", salt, got, want)
		}
	}
}

func TestVersion1AcceptanceIsKeptForTheSameDrafter(t *testing.T) {
	taught := newWorld(t, suffixOnly, 0).policy
	taught.cfg.NeuralDigest, taught.sampled.byDrafter[suffixDrafter][2], taught.greedy.byDrafter[neuralDrafter][0] = "a", tally{3, 10}, tally{5, 20}
	stored := golden(t, "acceptance.v1", taught.AcceptanceRecord())
	for digest, neural := range map[string]tally{"a": {5, 20}, "b": {}} {
		p := newWorld(t, suffixOnly, 0).policy
		p.cfg.NeuralDigest = digest
		if p.Learn(stored); p.sampled.byDrafter[suffixDrafter][2] != (tally{3, 10}) || p.greedy.byDrafter[neuralDrafter][0] != neural {
			t.Errorf("drafter %s has %v and %v", digest, p.sampled.byDrafter[suffixDrafter][2], p.greedy.byDrafter[neuralDrafter][0])
		}
	}
}

func TestRecordsThatCannotBeUsedAreSkipped(t *testing.T) {
	p := newWorld(t, suffixOnly, 0).policy
	record := recordOf(p, "", []int32{1}, []int32{2, 900})
	p.cfg.Vocabulary = 512
	p.Learn(record)
	p.Learn(record[:len(record)-3])
	if responses, _ := p.lookups.suffix.Len(); responses != 0 {
		t.Errorf("the corpus has %d responses", responses)
	}
}
