package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/lockstep/lockstep/cmd/lockstep/internal/bench/report"
	"github.com/lockstep/lockstep/cmd/lockstep/internal/bench/workload"
	"github.com/lockstep/lockstep/cmd/lockstep/internal/client"
)

// server is a target and what has been learnt about it.
type server struct {
	*Config
	notes      *notes
	client     *client.Client
	model      client.Model
	composer   composer
	vocabulary workload.Vocabulary
	watcher    *watcher

	rounds map[float64][]report.Figures // by load
	result report.Server
	down   bool // a whole round got no answer
}

func findServer(ctx context.Context, cfg *Config, target Target, notes *notes) (*server, error) {
	c, err := client.New(target.URL, target.Key, cfg.Transport)
	if err != nil {
		return nil, err
	}
	c.NoKeepAlive, c.Header = cfg.NoKeepAlive, cfg.Header
	model, err := c.FindModel(ctx, target.Model)
	if err != nil {
		c.Close()
		return nil, c.Explain(err)
	}
	_, address, _ := strings.Cut(c.URL(), "://")
	return &server{
		Config: cfg, notes: notes, client: c, model: model, composer: composer{cfg, model.ID}, rounds: map[float64][]report.Figures{},
		result: report.Server{Name: cmp.Or(target.Name, address), URL: c.URL(), Model: model.ID, Levels: []report.Level{}},
	}, nil
}

func (s *server) prepare(ctx context.Context) (err error) {
	s.watcher = newWatcher(ctx, s.client)
	if s.vocabulary, err = chooseVocabulary(ctx, s); err != nil {
		return err
	}
	if err := s.warmUp(ctx); err != nil {
		return fmt.Errorf("warm-up failed: %w", err)
	}
	s.watcher.endWarmUp(ctx)
	about := s.client.About(ctx, s.model)
	s.result.Version, s.result.Settings = about.Version, about.Settings
	return nil
}

// warmUp sends prompts that no level sends. They have the workload's shape and shared prefixes if it is synthetic.
func (s *server) warmUp(ctx context.Context) error {
	const firstSerial = 1 << 30
	shape, synthetic := s.Workload.(workload.Synthetic)
	if !synthetic {
		shape = workload.Synthetic{Input: workload.Exactly(16)}
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(4)
	for i := range s.Warmup {
		group.Go(func() error {
			turn := shape.Conversation(s.Seed, firstSerial+i).Turns[0]
			limit := s.outputLen(turn, firstSerial+i, 0)
			if !synthetic {
				limit = min(limit, 16)
			}
			_, err := s.client.Stream(ctx, s.composer.call(content{prompt: promptOf(turn, s.vocabulary), maxTokens: limit}))
			return err
		})
	}
	return group.Wait()
}

// measure runs one round, adds it to the result, and returns how many conversations it used.
func (s *server) measure(ctx context.Context, p plan) int {
	before := s.watcher.read(ctx)
	ro := newRound(s, p, len(s.rounds[p.load]))
	line := startProgress(ro)
	figures, stopped := ro.run(ctx)
	s.watcher.addChanges(ctx, before, &figures)
	verify(ctx, s, ro.tally.checks.all(), &figures)
	var err error
	if figures.Stalls, err = s.watcher.newStalls(ctx); err != nil {
		s.notes.add("%s did not always answer at /debug/stalls, so a stall may be missing or listed at a later level", s.result.Name)
	}
	if ctx.Err() == nil && figures.Completed == 0 && (stopped || figures.Failed(client.Connection) == figures.Requests) {
		s.down = true
		s.notes.add("%s answered nothing at %s, so its test ended there", s.result.Name, s.Axis.At(p.load))
	}
	line.finish(figures.Summary())
	// A further round that Ctrl-C ends takes nothing away from a level that has all that were asked for.
	isSpare := len(s.rounds[p.load]) >= s.Rounds && len(figures.Stalls)+len(figures.Failures) == 0
	if !isSpare || figures.CutShort != report.Interruption {
		s.rounds[p.load] = append(s.rounds[p.load], figures)
		s.result.Add(report.NewLevel(p.load, s.rounds[p.load], s.SLO))
	}
	return ro.used()
}

func (s *server) undecided() []float64 {
	if s.down {
		return nil
	}
	return s.result.Undecided()
}

// failureOf is nil for success, and for a request that ended because the run did.
func failureOf(err error) *client.Error {
	failure, _ := errors.AsType[*client.Error](err)
	return failure
}
