package sched

import (
	"slices"

	"github.com/lockstep/lockstep/coordinator/internal/pages"
	"github.com/lockstep/lockstep/internal/wire"
)

// Inventory is the prefix cache of all classes, as labels. With those a later epoch goes on from the same pages, on the
// same workers or on copies.
type Inventory struct {
	pools []labelledPool
	// sparePage is the windowed page that a copy overwrites for a page whose window is gone.
	sparePage int32
}

type labelledPool struct {
	*pages.Pool
	class wire.Class
	// first is the ranks' number for the pool's number zero.
	first int32
}

func (p labelledPool) label(e pages.Entry) wire.Label {
	return wire.Label{Place: wire.Place{Class: p.class, Number: p.first + e.ID}, Key: e.Key}
}

func (v *Inventory) add(class wire.Class, pool *pages.Pool, first int32) {
	v.pools = append(v.pools, labelledPool{pool, class, first})
}

func (v *Inventory) start(cfg *Config) {
	v.sparePage = int32(max(0, cfg.Windows.Pages-1))
	for _, p := range v.pools {
		if cfg.TellsLabels {
			p.KeepRecent()
		}
		var own []pages.Entry
		for _, label := range cfg.Held {
			if cfg.PrefixCache && label.Class == p.class {
				own = append(own, pages.Entry{ID: label.Number - p.first, Key: label.Key})
			}
		}
		p.Adopt(own)
	}
	cfg.Held = nil
}

func (v *Inventory) list(entries func(*pages.Pool) []pages.Entry) (labels wire.Labels) {
	for _, p := range v.pools {
		for _, e := range entries(p.Pool) {
			labels = append(labels, p.label(e))
		}
	}
	return labels
}

// TakeNew returns the labels that the ranks have not been told.
func (v *Inventory) TakeNew() wire.Labels { return v.list((*pages.Pool).TakeRecent) }

// Settle notes that every rank has finished writing for the steps committed so far. A result alone does not show that,
// since the rank that answers waits for the others only if it needs their logits.
func (v *Inventory) Settle() {
	for _, p := range v.pools {
		p.Settle()
	}
}

// Settled returns the labels that are true of every rank, even if their epoch ends now.
func (v *Inventory) Settled() wire.Labels { return v.list((*pages.Pool).Settled) }

// Missing lists up to so many pages that another worker lacks, with the labels that it will have once it has loaded them.
// Those of running sequences come first, and idle ones only if asked for.
func (v *Inventory) Missing(has func(wire.Label) bool, most int, withIdle bool) (missing []wire.Page, labels wire.Labels) {
	kv, windows := v.pools[0], map[pages.Key]wire.Label{}
	for _, label := range v.Settled() {
		if label.Class == wire.WindowPage {
			windows[label.Key] = label
		}
	}
	var running, idle []pages.Entry
	for _, e := range kv.Settled() {
		switch {
		case has(kv.label(e)):
		case e.IsInUse:
			running = append(running, e)
		case withIdle:
			idle = append(idle, e)
		}
	}
	chosen := slices.Concat(running, idle)
	for _, e := range chosen[:min(len(chosen), most)] {
		page := wire.Page{Number: e.ID, Window: v.sparePage}
		labels = append(labels, kv.label(e))
		if window, ok := windows[e.Key]; ok && window.Number != v.sparePage {
			page.Window = window.Number
			labels = append(labels, window)
		}
		missing = append(missing, page)
	}
	return missing, labels
}
