package trace

import (
	"cmp"
	"fmt"
	"io"
	"path/filepath"
	"strings"
	"time"

	"github.com/lockstep/lockstep/internal/report"
)

const listedStalls = 5

// PrintStatus describes a running server and its latest stalls.
func PrintStatus(out io.Writer, s *report.Status, stalls []report.Stall) error {
	p := newPrinter(out)
	state, total := "serving", s.Totals
	if !s.Healthy {
		state = "NOT SERVING: " + s.Problem
	} else if len(s.Degraded) > 0 {
		state = "serving, but degraded: " + strings.Join(s.Degraded, "; ")
	}
	p.line("%s: %s\n", s.Model, state)
	p.line("server\tlockstep %s, up %s", s.Version, duration(s.Now-report.At(s.Started)))
	if s.Leader != nil {
		p.line("leader\t%s, pid %d, in term %d", s.Leader.Host, s.Leader.PID, s.Leader.Term)
	}
	for _, standby := range s.Standbys {
		p.line("standby\t%s, pid %d", standby.Host, standby.PID)
	}
	p.line("sequences\t%d running, %d waiting (--max-queue %d), %d preempted so far", s.Running, s.Waiting, s.MaxQueue, total.Preemptions)
	p.line("requests\t%d taken, %d refused, in %s", total.Requests, total.Refused, counted(total.Steps, "step"))
	p.line("tokens\t%d generated, %d in prompts, %d of those from the cache", total.GeneratedTokens, total.PromptTokens, total.CachedTokens)
	if len(s.Time) > 0 {
		p.line("time\t%s", summarize(s.Time))
	}
	for _, d := range s.Speculation {
		if d.Drafted > 0 {
			p.line("drafts\t%s: %d of %d tokens accepted (%d%%)", d.Name, d.Accepted, d.Drafted, 100*d.Accepted/d.Drafted)
		}
	}
	for i := range s.Groups {
		printGroup(p, &s.Groups[i])
	}
	printTiers(p, s.Tiers)
	if len(s.Spares)+len(s.Refusals) > 0 {
		p.line("")
	}
	for _, w := range s.Spares {
		p.line("spare	%s, pid %d	%s", w.Host, w.PID, describeSpare(w))
	}
	for _, r := range s.Refusals {
		p.line("refused\t%s, pid %d\t%s", r.Host, r.PID, r.Reason)
	}
	if !s.Healthy && s.JoinCommand != "" {
		p.line("\nA worker joins with: %s", s.JoinCommand)
	}
	own, earlier := splitEarlier(stalls)
	if len(own) > 0 {
		p.line("\n%s; `lockstep trace` shows the newest, and `--stall ID` another", counted(max(total.Stalls, int64(len(own))), "stall"))
		listStalls(p, own, s.Now)
	}
	printEarlier(p, earlier, s.Now)
	return p.flush()
}

func describeSpare(w report.Worker) string {
	description := fmt.Sprintf("%s, %s", kernels(w), counted(w.Threads, "thread"))
	switch {
	case w.Leaving:
		return "drained, and can be stopped"
	case w.BackoffLeft > 0:
		return "keeps failing, and is not used for " + duration(w.BackoffLeft)
	case w.Loaded:
		return description + ", with a rank's weights loaded"
	}
	return description
}

func printEarlier(p printer, stalls []report.Stall, now report.Micros) {
	if len(stalls) > 0 {
		folder := filepath.Dir(stalls[0].Path)
		p.line("\n%s in %s; `lockstep trace --stall ID` shows one", counted(len(stalls), "earlier stall"), folder)
		listStalls(p, stalls, now)
	}
}

func listStalls(p printer, stalls []report.Stall, now report.Micros) {
	for _, stall := range last(stalls, listedStalls) {
		p.line("  %s\t%s ago\t%s", stall.ID, duration(now-report.At(stall.Time)), stall.Verdict)
	}
}

func printTiers(p printer, tiers []report.Tier) {
	if len(tiers) > 0 {
		p.line("\ntier\tbreaker\thits\twritten\tMiB held\tdamaged\terrors\tdropped")
	}
	for _, t := range tiers {
		held := "?"
		if t.Size > 0 {
			held = fmt.Sprintf("%d of %d", t.Bytes>>20, t.Size>>20)
		}
		p.line("%s\t%s\t%d of %d (%d%%)\t%d\t%s\t%d\t%d\t%d", t.Name, t.Breaker,
			t.Hits, t.Hits+t.Misses, 100*t.Hits/max(t.Hits+t.Misses, 1), t.Written, held, t.Damaged, t.Errors, t.Dropped)
	}
	for _, t := range tiers {
		if t.Problem != "" {
			p.line("%s: %s", t.Name, t.Problem)
		}
	}
}

func printGroup(p printer, g *report.Group) {
	layout := g.Layout
	if len(g.Ranks) < g.WantedRanks {
		layout += fmt.Sprintf(" with %d of %d ranks", len(g.Ranks), g.WantedRanks)
	}
	if g.Prefill {
		layout += ", for prefill only"
	}
	if g.Collectives != "" {
		layout += ", collectives " + g.Collectives + sharedMemory(g.Ranks)
	}
	p.line("\ngroup %d: %s, breaker %s, %s, %d of %d pages in use", g.Group, string(g.State), g.Breaker, layout, g.PagesInUse, g.Pages)
	if len(g.Ranks) > 0 {
		p.line("  rank\thost\tpid\tkernels\tthreads\theartbeat\tdoing")
	}
	for _, r := range g.Ranks {
		activity := doing(r.Position)
		if r.Leaving {
			activity += "; leaving"
		}
		if r.Straggler > 0 {
			activity += fmt.Sprintf("; a straggler: computes %.1f times as long as the others", r.Straggler)
		}
		p.line("  %d\t%s\t%d\t%s\t%d\t%s ago\t%s", r.Rank, r.Host, r.PID, kernels(r.Worker), r.Threads, duration(r.HeardAgo), activity)
	}
}

// sharedMemory says how many of a group's direct links go through shared memory, if any do.
func sharedMemory(ranks []report.Rank) string {
	ends := 0
	for _, r := range ranks {
		ends += len(r.SharesMemoryWith)
	}
	shared, all := ends/2, len(ranks)*(len(ranks)-1)/2
	switch shared {
	case 0:
		return ""
	case all:
		return " through shared memory"
	}
	return fmt.Sprintf(" with %d of %d links through shared memory", shared, all)
}

// PrintStall gives a stall's verdict, and what each rank was doing.
func PrintStall(out io.Writer, s *report.Stall) error {
	p := newPrinter(out)
	printStall(p, s)
	return p.flush()
}

func printStall(p printer, s *report.Stall) {
	p.line("%s\n", s.Verdict)
	p.line("stall\t%s, at %s", s.ID, s.Time.UTC().Format(time.DateTime+" MST"))
	p.line("cause\t%s", string(s.Cause))
	if len(s.Ranks) == 0 {
		return
	}
	p.line("group\t%d, %s, epoch %d", s.Group, s.Layout, s.Epoch)
	p.line("requests\t%s", cmp.Or(listed(s.Requests, 3), "none"))
	p.line("\nrank\thost\tpid\tclock\tfor\tdoing")
	now := report.At(s.Time)
	for _, r := range s.Ranks {
		activity, length := doing(r.Position), duration(now-r.Since)
		if !r.Answered {
			activity, length = fmt.Sprintf("no answer; its last heartbeat, %s before, said: %s", duration(now-r.HeardAt), activity), "?"
		}
		if r.Rank == s.Rank {
			activity = "AT FAULT: " + activity
		}
		p.line("%d\t%s\t%d\t%s\t%s\t%s", r.Rank, r.Host, r.PID, offset(r.ClockOffset), length, activity)
	}
}

// kernels names a worker's GPU, or else its CPU's instruction set.
func kernels(w report.Worker) string {
	if strings.HasPrefix(w.Device, "vulkan") {
		return w.Device
	}
	return w.ISA
}
