package spec

import (
	"slices"

	"github.com/lockstep/lockstep/internal/wire"
)

const (
	recordVersion = 1
	// A record holds no more than this many tokens of a response.
	recordResponse = 16 << 10
)

// record is what a policy has learned, in its stored form: one response, or the drafters' acceptance.
type record struct {
	Version  int         `json:"version"`
	Tenant   []byte      `json:"tenant,omitempty"`
	Lead     wire.Int32s `json:"lead,omitempty"`
	Response wire.Int32s `json:"response,omitempty"`

	// Acceptance has right and trials for each class, of each drafter, for greedy and then for sampled requests.
	Acceptance []float64 `json:"acceptance,omitempty"`
	Neural     string    `json:"neural,omitempty"` // the digest of the drafter that it is about
}

// ResponseRecord is what Finish adds to the corpus, for another policy to Learn. It is nil if that is nothing.
func (p *Policy) ResponseRecord(q *Stream) []byte {
	if p.lookups == nil || p.cfg.Suffix.MaxCachedRequests < 0 || len(q.response) == 0 {
		return nil
	}
	response := q.response[:min(len(q.response), recordResponse)]
	return wire.Encode(record{Version: recordVersion, Tenant: q.tenant[:], Lead: q.lead(), Response: response})
}

// AcceptanceRecord is the drafters' acceptance, for another policy to Learn.
func (p *Policy) AcceptanceRecord() []byte {
	r := record{Version: recordVersion, Neural: p.cfg.NeuralDigest}
	for _, c := range p.classes {
		r.Acceptance = append(r.Acceptance, c.right, c.trials)
	}
	return wire.Encode(r)
}

// Learn takes a record. One that it cannot read costs only drafts, and is skipped.
func (p *Policy) Learn(stored []byte) {
	isOutside := func(token int32) bool { return token < 0 || int(token) >= p.cfg.Vocabulary }
	r, err := wire.Decode[record](stored)
	if err != nil || r.Version != recordVersion || slices.ContainsFunc(slices.Concat(r.Lead, r.Response), isOutside) {
		return
	}
	if p.lookups != nil && len(r.Response) > 0 {
		q := p.lookups.suffix.Start(string(r.Tenant), r.Lead)
		q.Append(r.Response...)
		q.Finish()
	}
	if len(r.Acceptance) != 2*2*int(drafters)*acceptanceClasses {
		return
	}
	rest := r.Acceptance
	for d, c := range p.classes {
		right, trials := rest[0], rest[1]
		rest = rest[2:]
		isSound := trials <= acceptanceMemory && right >= 0 && right <= trials
		isSameDrafter := d != neuralDrafter || r.Neural == p.cfg.NeuralDigest
		if isSound && isSameDrafter && trials > c.trials {
			c.right, c.trials = right, trials
		}
	}
}

// classes yields every class of acceptance in the order of a record.
func (p *Policy) classes(yield func(drafter, *tally) bool) {
	for _, tables := range []*rates{&p.greedy, &p.sampled} {
		for d := range drafters {
			for class := range acceptanceClasses {
				if !yield(d, &tables.byDrafter[d][class]) {
					return
				}
			}
		}
	}
}
