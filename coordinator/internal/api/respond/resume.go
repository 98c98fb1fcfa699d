package respond

import (
	"net/http"
	"slices"

	"github.com/lockstep/lockstep/coordinator/internal/api/generate"
	"github.com/lockstep/lockstep/coordinator/internal/api/httpx"
)

const lastEventHeader = "Last-Event-ID"

// Resumption gives a stream's events their ids. If the client has had some of them, it leaves those out while the
// answer is generated again, and checks that they are the same. Its methods do nothing on nil.
type Resumption struct {
	// earlier is the id of the last event that the client has had, or nil.
	earlier *bookmark

	// now has each place as far as the client has come. made counts the events of this run.
	now   bookmark
	fixed []byte
	made  []uint32
	// The next event belongs to this place, whose tokens have this digest.
	index  int
	digest uint32
	// behind counts the places that this run has not brought up to the client.
	behind   int
	mismatch error
}

// NewResumption must come before anything is made from the exchange's identity.
func NewResumption(x *httpx.Exchange) (*Resumption, error) {
	id := x.Request.Header.Get(lastEventHeader)
	if id == "" {
		return &Resumption{}, nil
	}
	earlier := decodeBookmark(id)
	if earlier == nil {
		return nil, httpx.Errorf(http.StatusBadRequest, "%s is not the id of an event: send the whole id of the last event that has arrived", lastEventHeader)
	}
	x.Assume(earlier.Identity)
	return &Resumption{earlier: earlier}, nil
}

func conflict(what string) error {
	return httpx.Errorf(http.StatusConflict, "%s is from a stream with %s: send the same request, or leave the header out to start again", lastEventHeader, what)
}

// start returns nil if the answer can have no ids.
func (r *Resumption) start(x *httpx.Exchange, job *generate.Job, asked *generate.Request) (*Resumption, error) {
	if r == nil {
		return nil, nil
	}
	if !job.IsStreamed() || job.Choices() > maxChoices {
		if r.earlier != nil {
			return nil, conflict("another request")
		}
		return nil, nil
	}
	r.now = bookmark{Identity: x.Identity(), places: make([]place, job.Choices()+1)}
	r.made = make([]uint32, len(r.now.places))
	if r.earlier != nil {
		r.now.seeds = r.earlier.seeds
	}
	r.now.seeds = job.MakeRepeatable(r.now.seeds)
	r.now.fingerprint = job.Fingerprint(x.Request.Pattern, asked.StopTexts)
	r.fixed = r.now.encodeFixed()
	x.NumberEvents(r.number)
	if r.earlier == nil {
		return r, nil
	}
	if r.earlier.fingerprint != r.now.fingerprint || len(r.earlier.places) != len(r.now.places) {
		return nil, conflict("another prompt or other settings")
	}
	r.now.places = slices.Clone(r.earlier.places)
	for _, p := range r.now.places {
		r.behind += min(1, int(p.Events))
	}
	// This has the answer begin as a stream, even if no event is left.
	x.Comment("resumed")
	return r, nil
}

// turnTo says whose events come next: a choice's, or with nil those that end the stream.
func (r *Resumption) turnTo(c *generate.Choice) {
	switch {
	case r == nil:
	case c == nil:
		r.index, r.digest = len(r.made)-1, 0
	default:
		r.index, r.digest = c.Index, c.Digest
	}
}

func (r *Resumption) number() (id string, isSkipped bool) {
	r.made[r.index]++
	own, had := place{r.made[r.index], r.digest}, r.now.places[r.index]
	switch {
	case own.Events > had.Events && r.mismatch == nil:
		r.now.places[r.index] = own
		return r.now.encode(r.fixed), false
	case own == had:
		r.behind--
	case own.Events == had.Events:
		r.mismatch = conflict("other tokens")
	}
	return "", true
}

// isBehind reports that some of what the client has had is not confirmed yet. Until it is, nothing new is flushed.
func (r *Resumption) isBehind() bool { return r != nil && r.behind > 0 }

// check returns an error if this run has differed from the client's. With isOver, the choices have all ended.
func (r *Resumption) check(isOver bool) error {
	if r == nil {
		return nil
	}
	for i := 0; isOver && i < len(r.made)-1; i++ {
		if r.made[i] < r.now.places[i].Events {
			return conflict("more tokens")
		}
	}
	return r.mismatch
}
