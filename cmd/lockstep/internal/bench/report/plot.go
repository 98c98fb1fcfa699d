package report

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/lockstep/lockstep/cmd/lockstep/internal/client"
)

// The plotting area inside page.html's viewBox of 480 × 290.
const plotLeft, plotRight, plotTop, plotBottom = 52.0, 464.0, 20.0, 248.0

// plot is a chart laid out for the page's template, which does all the escaping.
type plot struct {
	Title, Subtitle, XLabel string
	XTicks, YTicks          []tick
	Curves                  []curve
	Limit                   *tick
}

type tick struct {
	At    float64
	Label string
}

type curve struct {
	Server int
	Dashed bool
	Path   string
	Dots   []dot
}

type dot struct {
	X, Y        float64
	Tip         string
	Knee, Stall bool
}

// chart says what to plot: a solid and perhaps a dashed curve for each server.
type chart struct {
	title, subtitle, unit string
	solid, dashed         metric
	logY                  bool
	limit                 float64 // of the SLO, or zero
	x                     metric  // nil for the load
	xLabel                string
	marksStalls           bool
}

func (r *Report) plots() (plots []plot) {
	var slo SLO
	if r.Settings.SLO != nil {
		slo = *r.Settings.SLO
	}
	timed := func(t timing, tail string, limit float64) chart {
		return chart{
			title: t.title, subtitle: "ms · solid p50, dashed " + tail, unit: "ms",
			solid: t.at("p50"), dashed: t.at(tail), logY: true, limit: limit, marksStalls: tail == "max",
		}
	}
	perClient := func(l *Level) (float64, bool) {
		ms, ok := tpot.at("p50")(l)
		return 1000 / ms, ok && ms > 0
	}
	counted := "output tokens a second"
	if r.Settings.Route == client.Embeddings {
		counted = "input tokens a second"
	}
	charts := []chart{
		{title: "Throughput", subtitle: counted, unit: "tokens/s", solid: throughput, marksStalls: true},
		timed(ttft, "p99", slo.TTFT),
		timed(tpot, "p99", slo.TPOT),
		timed(itl, "max", slo.ITL),
		timed(latency, "p99", slo.Latency),
		{
			title: "Throughput against speed per client", subtitle: "output tokens a second, a point for each level", unit: "tokens/s",
			solid: outputRate, x: perClient, xLabel: "tokens a second for one client (p50)",
		},
	}
	if r.Settings.SLO != nil {
		charts = append(charts, chart{title: "Goodput", subtitle: "requests a second · solid within the SLO, dashed all", unit: "requests/s", solid: goodput, dashed: requestRate})
	}
	charts = append(charts,
		chart{title: "Cache hits", subtitle: "% of prompt tokens", unit: "%", solid: cacheHits},
		chart{title: "Draft acceptance", subtitle: "% of guessed tokens", unit: "%", solid: acceptance})
	for _, c := range charts {
		if p, ok := r.layOut(c); ok {
			plots = append(plots, p)
		}
	}
	return plots
}

// layOut reports false if the chart would show nothing but zeros.
func (r *Report) layOut(c chart) (plot, bool) {
	p := plot{Title: c.title, Subtitle: c.subtitle, XLabel: c.xLabel}
	var xs, ys []float64
	for server := range r.Servers {
		for i, m := range []metric{c.solid, c.dashed} {
			if m == nil {
				continue
			}
			dots := r.dots(&r.Servers[server], c, m, i == 1)
			for _, d := range dots {
				xs, ys = append(xs, d.X), append(ys, d.Y)
			}
			p.Curves = append(p.Curves, curve{Server: server, Dashed: i == 1, Dots: dots})
		}
	}
	if len(ys) == 0 || slices.Max(ys) <= 0 {
		return p, false
	}
	if c.limit > 0 {
		ys = append(ys, c.limit)
	}
	x, y := linearScale(xs), linearScale(ys)
	if c.x == nil {
		x, p.XLabel = loadScale(xs), r.Settings.Axis.Label()
	}
	if c.logY && slices.Max(ys) > 10*slices.Min(ys) {
		y = logScale(ys)
		p.Subtitle += " · log scale"
	}
	p.XTicks, p.YTicks = x.layOutTicks(plotLeft, plotRight, 30), y.layOutTicks(plotBottom, plotTop, 16)
	if c.limit > 0 {
		p.Limit = &tick{y.place(c.limit, plotBottom, plotTop), "SLO"}
	}
	for i := range p.Curves {
		var path []string
		for j := range p.Curves[i].Dots {
			d := &p.Curves[i].Dots[j]
			d.X, d.Y = x.place(d.X, plotLeft, plotRight), y.place(d.Y, plotBottom, plotTop)
			path = append(path, fmt.Sprintf("%g,%g", d.X, d.Y))
		}
		p.Curves[i].Path = strings.Join(path, " ")
	}
	return p, true
}

// dots returns a curve's points in the data's own units.
func (r *Report) dots(s *Server, c chart, m metric, dashed bool) (dots []dot) {
	for _, l := range s.Levels {
		x, hasX := l.Load, true
		if c.x != nil {
			x, hasX = c.x(&l)
		}
		if y, hasY := m(&l); hasX && hasY && (y > 0 || y == 0 && !c.logY) {
			dots = append(dots, dot{
				X: x, Y: y,
				Tip:   fmt.Sprintf("%s, %s: %s %s", s.Name, r.Settings.Axis.At(l.Load), number(y), c.unit),
				Knee:  !dashed && s.Knee != nil && *s.Knee == l.Load,
				Stall: c.marksStalls && dashed == (c.dashed != nil) && l.hasStall(),
			})
		}
	}
	return dots
}

// scale maps values from low to high onto an axis.
type scale struct {
	low, high float64
	log       bool
	ticks     []float64
}

// linearScale runs from zero to a round number.
func linearScale(values []float64) scale {
	top := max(slices.Max(values), 1e-6)
	step := math.Pow(10, math.Floor(math.Log10(top/5)))
	for _, factor := range []float64{1, 2, 5, 10} {
		if step*factor*6 >= top {
			step *= factor
			break
		}
	}
	s := scale{high: math.Ceil(top/step) * step}
	for i := 0.0; i*step < s.high+step/2; i++ {
		s.ticks = append(s.ticks, i*step)
	}
	return s
}

// logScale runs between multiples of 1 or 3 of a power of ten.
func logScale(values []float64) scale {
	low, high := slices.Min(values), slices.Max(values)
	s := scale{log: true}
	for power := math.Floor(math.Log10(low)); s.high < high; power++ {
		for _, factor := range []float64{1, 3} {
			if v := factor * math.Pow(10, power); v <= low || s.ticks == nil {
				s.low, s.high, s.ticks = v, v, []float64{v}
			} else if s.high < high {
				s.high, s.ticks = v, append(s.ticks, v)
			}
		}
	}
	return s
}

// loadScale has a tick at each load, and a margin so that no dot sits on the frame.
func loadScale(loads []float64) scale {
	ticks := slices.Compact(slices.Sorted(slices.Values(loads)))
	low, high := ticks[0], ticks[len(ticks)-1]
	margin := max(math.Pow(high/low, 0.04), 1.01)
	return scale{low: low / margin, high: high * margin, log: true, ticks: ticks}
}

func (s scale) place(v, from, to float64) float64 {
	share := (v - s.low) / (s.high - s.low)
	if s.log {
		share = math.Log(v/s.low) / math.Log(s.high/s.low)
	}
	return math.Round(10*(from+share*(to-from))) / 10
}

// layOutTicks leaves out a tick that would stand within room of the one before.
func (s scale) layOutTicks(from, to, room float64) (ticks []tick) {
	for _, v := range s.ticks {
		at := s.place(v, from, to)
		if len(ticks) > 0 && math.Abs(at-ticks[len(ticks)-1].At) < room {
			continue
		}
		label := fmt.Sprintf("%.4g", v)
		if v >= 10000 {
			label = fmt.Sprintf("%.4gk", v/1000)
		}
		ticks = append(ticks, tick{at, label})
	}
	return ticks
}
