// Package trace shows what the flight recorder holds, from a running server or a saved stall report.
package trace

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/lockstep/lockstep/cmd/lockstep/internal/client"
	"github.com/lockstep/lockstep/internal/files/userfile"
	"github.com/lockstep/lockstep/internal/report"
)

const (
	maxReportBytes = 256 << 20
	allSteps       = 1 << 16 // more than a server keeps
)

// ReadReports reads a report file, the newest one in a folder, or stdin if path is "-". The result is not empty.
func ReadReports(path string, stdin io.Reader) ([]report.Stall, error) {
	in := stdin
	if path != "-" {
		if entries, err := os.ReadDir(path); err == nil {
			entries = slices.DeleteFunc(entries, func(entry os.DirEntry) bool {
				return !strings.HasPrefix(entry.Name(), "stall-") || !strings.HasSuffix(entry.Name(), ".json")
			})
			if len(entries) == 0 {
				return nil, fmt.Errorf("%s holds no stall-*.json; name the server's --stall-dir, or a report", path)
			}
			path = filepath.Join(path, entries[len(entries)-1].Name()) // names start with the time
		}
		file, err := os.Open(path)
		if err != nil {
			return nil, fmt.Errorf("%w; name a stall report, or a running server with --url", err)
		}
		defer file.Close()
		in = file
	}
	data, err := userfile.ReadAll(path, in, maxReportBytes)
	if err != nil {
		return nil, err
	}
	stalls, err := report.ParseStalls(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %s", path, safe(err.Error()))
	} else if len(stalls) == 0 {
		return nil, fmt.Errorf("%s lists no stall", path)
	}
	return stalls, nil
}

var errNoRoute = errors.New("it has no /debug routes")

// Server reads the debug routes.
type Server struct{ *client.Client }

func (s Server) get(ctx context.Context, route string, parse func([]byte) error) error {
	data, err := s.Get(ctx, route)
	if failure, ok := errors.AsType[*client.Error](err); ok && failure.Status == http.StatusNotFound {
		return fmt.Errorf("%s is not a Lockstep server: %w; correct --url", s.URL(), errNoRoute)
	} else if err != nil {
		return s.Explain(err)
	}
	if err := parse(data); err != nil {
		return fmt.Errorf("%s%s: %s", s.URL(), route, safe(err.Error()))
	}
	return nil
}

func (s Server) getJSON(ctx context.Context, route string, body any) error {
	return s.get(ctx, route, func(data []byte) error {
		if err := json.Unmarshal(data, body); err != nil {
			return fmt.Errorf("the answer is not Lockstep's (%w); correct --url", err)
		}
		return nil
	})
}

// Status reads the server's state.
func (s Server) Status(ctx context.Context) (status report.Status, err error) {
	if err = s.getJSON(ctx, "/debug/status", &status); err == nil && len(status.Groups) == 0 {
		err = fmt.Errorf("%s is not a Lockstep server: its status has no groups; correct --url", s.URL())
	}
	return status, err
}

// Verdicts lists the server's stalls and the earlier ones in its folder, without their evidence, newest last.
func (s Server) Verdicts(ctx context.Context) ([]report.Stall, error) {
	return s.stalls(ctx, "all&brief")
}

// splitEarlier parts the stalls that a server holds from those that it found in its folder.
func splitEarlier(all []report.Stall) (own, earlier []report.Stall) {
	for _, s := range all {
		if s.Earlier {
			earlier = append(earlier, s)
		} else {
			own = append(own, s)
		}
	}
	return own, earlier
}

func (s Server) stalls(ctx context.Context, query string) (stalls []report.Stall, err error) {
	err = s.get(ctx, "/debug/stalls?"+query, func(data []byte) (err error) {
		stalls, err = report.ParseStalls(data)
		return err
	})
	return stalls, err
}

// Find answers a query. One that selects no steps gets the newest stall, or the last steps if there was none.
func (s Server) Find(ctx context.Context, q Query) (*View, error) {
	verdicts, err := s.Verdicts(ctx)
	if err != nil {
		return nil, err
	}
	own, earlier := splitEarlier(verdicts)
	if q.Stall != "" {
		return s.findStall(ctx, q, verdicts)
	} else if !q.selectsSteps() && len(own) > 0 {
		return s.findStall(ctx, q, own)
	}
	view := &View{neverStalled: len(own) == 0, earlier: earlier}
	if q.Request != "" {
		if view.ledgers, err = s.ledgers(ctx, q.Request); err != nil {
			return nil, err
		}
	}
	var steps report.Steps
	if err := s.getJSON(ctx, "/debug/steps?"+q.encode(), &steps); err != nil {
		return nil, err
	}
	view.now = steps.Now
	if err := view.choose(steps.Steps, q, "the server's flight recorder"); err != nil {
		return nil, err
	}
	for _, verdict := range verdicts {
		if slices.ContainsFunc(view.matches, func(step report.Step) bool { return interrupts(&verdict, &step) }) {
			stalls, err := s.stalls(ctx, "id="+url.QueryEscape(verdict.ID))
			if err != nil {
				return nil, err
			}
			view.stalls = append(view.stalls, stalls...)
		}
	}
	return view, nil
}

func (s Server) findStall(ctx context.Context, q Query, verdicts []report.Stall) (*View, error) {
	chosen, err := q.chooseStall(verdicts)
	if err != nil {
		return nil, err
	}
	stalls, err := s.stalls(ctx, "id="+url.QueryEscape(chosen.ID))
	if err != nil {
		return nil, err
	}
	return FindInReports(stalls, q)
}

func (q Query) encode() string {
	values := url.Values{"last": {strconv.Itoa(allSteps)}}
	if q.Step > 0 {
		values.Set("step", strconv.FormatUint(q.Step, 10))
	}
	if q.Request != "" {
		values.Set("request", q.Request)
	}
	if len(values) == 1 && q.Slowest > 0 {
		values.Set("slowest", strconv.Itoa(q.Slowest))
	} else if len(values) == 1 {
		values.Set("last", strconv.Itoa(max(q.Last, exportedSteps)))
	}
	return values.Encode()
}
