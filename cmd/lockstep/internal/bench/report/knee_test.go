package report

import (
	"errors"
	"math"
	"math/rand/v2"
	"strings"
	"testing"
)

// sweep measures a curve of true rates with the given noise, and repeats levels as the tester does.
func sweep(random *rand.Rand, rates []float64, deviation float64) Server {
	s := Server{Levels: make([]Level, len(rates))}
	rounds := map[float64][]Figures{}
	measure := func(load float64) {
		rate := rates[int(load)-1] * math.Exp(deviation*random.NormFloat64())
		rounds[load] = append(rounds[load], Figures{Completed: 1, OutputTokens: 1, OutputRate: rate})
		s.Levels[int(load)-1] = NewLevel(load, rounds[load], nil)
	}
	for i := range rates {
		measure(float64(i + 1))
	}
	for loads := s.Undecided(); loads != nil; loads = s.Undecided() {
		for _, load := range loads {
			measure(load)
		}
	}
	s.Conclude()
	return s
}

func TestL7TheRangeHoldsTheTrueKnee(t *testing.T) {
	for name, c := range map[string]struct {
		rates           []float64
		deviation, knee float64
		leastTight      int
	}{
		"a sharp knee":             {[]float64{25, 50, 100, 100, 100}, 0.03, 3, 190},
		"a level at the threshold": {[]float64{50, 75, 90.5, 99, 100, 100}, 0.03, 3, 150},
		"a slow rise, much noise":  {[]float64{40, 60, 80, 88, 95, 100, 100}, 0.10, 5, 0},
		"no knee":                  {[]float64{25, 50, 80, 100}, 0.08, 4, 0},
	} {
		const sweeps = 200
		held, tight := 0, 0
		for seed := range uint64(sweeps) {
			bounds := sweep(rand.New(rand.NewPCG(seed, 0)), c.rates, c.deviation).KneeRange
			if bounds.holds(c.knee) {
				held++
			}
			if bounds.High != nil && *bounds.High-bounds.Low <= 1 {
				tight++
			}
		}
		if held < 0.95*sweeps || tight < c.leastTight {
			t.Errorf("%s: of %d ranges, %d held the knee and %d were tight", name, sweeps, held, tight)
		}
	}
}

func TestTheReasonIsWhatGrewPastTheKnee(t *testing.T) {
	for want, past := range map[string]map[string]float64{
		"sequences": {"decode": 100, "other_requests": 300, "queue_seqs": 200},
		"kv_memory": {"decode": 100, "other_requests": 400, "queue_kv": 80, "preempted": 80},
		"compute":   {"decode": 100, "other_requests": 500, "queue_seqs": 50},
		"outside":   {"decode": 100, "other_requests": 300},
	} {
		var s Server
		// At the highest load every server waits for places, whatever set its knee.
		for i, times := range []map[string]float64{{"decode": 100, "other_requests": 300}, past, {"queue_seqs": 9000}} {
			round := figuresAt(100)
			round.Time, round.Latency = times, &Spread{Mean: 400 + 200*float64(i)}
			s.Add(NewLevel(float64(i+1), []Figures{round}, nil))
		}
		if s.KneeReason == nil || s.KneeReason.Limit != want {
			t.Errorf("got %+v, want %s", s.KneeReason, want)
		}
	}
}

func runAt(name string, rates ...float64) Run {
	var rounds []Figures
	for _, rate := range rates {
		round := figuresAt(100)
		round.OutputRate = rate
		rounds = append(rounds, round)
	}
	s := Server{Name: "server", Settings: map[string]string{"flag": name}}
	s.Add(NewLevel(1, rounds, nil))
	return Run{name, &Report{Settings: Settings{Axis: Concurrency}, Servers: []Server{s}}}
}

func TestL5ARegressionIsBeyondTheToleranceAndTheNoise(t *testing.T) {
	for name, c := range map[string]struct {
		before, after []float64
		want          error
	}{
		"faster":               {[]float64{100}, []float64{150}, nil},
		"within the tolerance": {[]float64{100}, []float64{91}, nil},
		"slower":               {[]float64{100}, []float64{85}, Regressed},
		"slower in each round": {[]float64{99, 100, 101}, []float64{79, 80, 81}, Regressed},
		"within the noise":     {[]float64{80, 100, 120}, []float64{65, 80, 105}, nil},
	} {
		r, err := Compare([]Run{runAt("a", c.before...), runAt("b", c.after...)}, 10)
		if err != nil {
			t.Fatal(err)
		}
		text := written(t, r.WriteTable)
		if !errors.Is(r.Err(), c.want) || !strings.Contains(text, "b ÷ a") || !strings.Contains(text, "flag is a in a, and b in b") {
			t.Errorf("%s: got %v and:\n%s", name, r.Err(), text)
		}
	}
	other := runAt("b", 100)
	other.Report.Servers[0].Levels[0].Load = 2
	if _, err := Compare([]Run{runAt("a", 100), other}, 10); err == nil || !strings.Contains(err.Error(), "no load in common") {
		t.Errorf("got %v", err)
	}
}
