package report

import (
	"fmt"
	"slices"

	debug "github.com/lockstep/lockstep/internal/report"
)

// Reason says why the knee is where it is.
type Reason struct {
	Limit string `json:"limit"`
	// Flag is the flag of `lockstep serve` that bears on the limit, if one does.
	Flag string `json:"flag,omitempty"`
	// Share is the limit's part of the time that requests took longer past the knee.
	Share    float64 `json:"share"`
	Evidence string  `json:"evidence"`
}

// limit is something that a server can run out of, and the causes in its ledgers that show it.
type limit struct {
	name, title, flag string
	causes            []string
	// wentTo completes "The time went to", and advice is a clause.
	wentTo, advice string
}

const outside = "outside"

func names(causes ...debug.Cause) (all []string) {
	for _, cause := range causes {
		all = append(all, cause.String())
	}
	return all
}

var limits = []limit{
	{"sequences", "--max-num-seqs", "--max-num-seqs", names(debug.QueueSeqs), "waiting for a place", "a higher --max-num-seqs runs more at once"},
	{
		"kv_memory", "KV memory", "--kv-cache-memory-bytes", names(debug.QueueKV, debug.Preempted), "waiting for KV memory and to preemption",
		"a higher --kv-cache-memory-bytes or --ctx-size holds more at once",
	},
	{
		"compute", "compute", "--data-parallel-size", names(debug.Prefill, debug.Decode, debug.OtherRequests, debug.QueueCompute, debug.QueuePrefix),
		"steps that had more tokens to compute", "more replicas, more threads or smaller weights compute more",
	},
	{"store", "the KV store", "--kv-store", names(debug.Restoring), "restoring KV", "a faster --kv-store in front would shorten that"},
	{"grammar", "grammars", "", names(debug.Grammar), "grammars", "a simpler schema or more cores for the coordinator would shorten that"},
	{"rank", "a slow rank", "--tensor-split", names(debug.SlowRank), "waiting for a rank", "`lockstep status` names it"},
	{"text", "text handling", "", names(debug.Reading, debug.Replying), "reading requests and writing replies", "the coordinator needs more cores"},
	{"faults", "faults", "", names(debug.CoordinatorPaused, debug.Recovery), "pauses and recoveries", "`lockstep trace` explains them"},
	{
		outside, "the tester or the network", "", names(debug.SlowClient), "the way between the tester and the server",
		"run the tester on other cores than the server, and nearer to it",
	},
}

// time is what a request spent on the limit, in milliseconds. What the ledgers do not hold of its latency was spent outside the server.
func (lim limit) time(l *Level) (ms float64) {
	inServer := 0.0
	for cause, took := range l.Time {
		inServer += took
		if slices.Contains(lim.causes, cause) {
			ms += took
		}
	}
	if lim.name == outside && l.Latency != nil {
		ms += max(0, l.Latency.Mean-inServer)
	}
	return ms
}

// largest returns the limit with the highest figure, and its share of the figures that are above zero.
func largest(figure func(limit) float64) (top limit, share, total float64) {
	most := 0.0
	for _, lim := range limits {
		value := max(0, figure(lim))
		total += value
		if value > most {
			top, most = lim, value
		}
	}
	return top, most / total, total
}

// explain names the limit that took up most of the time that more load added. It is nil without ledgers.
func explain(knee, past *Level) *Reason {
	if knee.Time == nil || past.Time == nil {
		return nil
	}
	top, share, added := largest(func(lim limit) float64 { return lim.time(past) - lim.time(knee) })
	if added == 0 {
		return nil
	}
	return &Reason{Limit: top.name, Flag: top.flag, Share: share, Evidence: fmt.Sprintf(
		"of the %s ms that a request gained from a load of %s to %s, %.0f%% went to %s; %s",
		number(added), formatLoad(knee.Load), formatLoad(past.Load), 100*share, top.wentTo, top.advice)}
}

func (r *Reason) title() string {
	if i := slices.IndexFunc(limits, func(lim limit) bool { return lim.name == r.Limit }); i >= 0 {
		return limits[i].title
	}
	return r.Limit
}

// timeGrid shows where a request's time went at each level. It has no rows without ledgers.
func (r *Report) timeGrid(s *Server) grid {
	timed := slices.DeleteFunc(slices.Clone(s.Levels), func(l Level) bool { return l.Time == nil })
	columns := []column{r.loadColumn()}
	for _, lim := range limits {
		share := func(l *Level) (float64, bool) {
			_, _, total := largest(func(other limit) float64 { return other.time(l) })
			return 100 * lim.time(l) / total, total > 0
		}
		if slices.ContainsFunc(timed, func(l Level) bool { percent, ok := share(&l); return ok && percent >= 3 }) {
			columns = append(columns, figureColumn("% of a request's time", lim.name, share))
		}
	}
	return newGrid(append(columns, column{"", "", func(*Level) string { return "" }}), timed)
}
