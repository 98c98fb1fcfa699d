package session

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/lockstep/lockstep/internal/fault"
	"github.com/lockstep/lockstep/internal/report"
	"github.com/lockstep/lockstep/internal/wire"
)

var (
	welcome = Welcomed{wire.Welcome{Session: "ours"}}
	pulse   = Pulsed{Pulse: wire.Pulse{Session: "ours", SentAt: 42}}
	rejoin  = Ordered{wire.Order{Session: "theirs", Rejoin: true}}
	dump    = Ordered{wire.Order{Session: "ours", Dump: true}}
	failure = EpochFailed{Epoch: 5, Trouble: &fault.Error{Cause: fault.FrameLost}}
)

func assign(epoch uint64) Event {
	return Ordered{wire.Order{Session: "ours", Assign: &wire.Assignment{Epoch: epoch}}}
}

func fence(epoch uint64) Event { return Ordered{wire.Order{Session: "ours", Fence: epoch}} }

// rejoinAfter answers a heartbeat of that second. The worker was admitted in second 1000.
func rejoinAfter(second int64) Event {
	return Ordered{wire.Order{Rejoin: true, Answers: report.At(time.Unix(second, 0))}}
}

// paths lists the events that lead to each state. The epoch, where there is one, is 5.
var paths = map[State][]Event{
	Greeting: {Tick{}},
	Spare:    {Tick{}, welcome},
	Loading:  {Tick{}, welcome, assign(5)},
	Serving:  {Tick{}, welcome, assign(5), Loaded{Epoch: 5}},
	Failed:   {Tick{}, welcome, assign(5), Loaded{Epoch: 5}, failure},
	Ending:   {Tick{}, welcome, assign(5), Loaded{Epoch: 5}, fence(5)},
	Leaving:  {Tick{}, welcome, assign(5), Loaded{Epoch: 5}, rejoin},
	Exited:   {LinkLost{errors.New("closed")}},
}

// driver gives a machine its events, and moves the time on to each tick.
type driver struct {
	*Machine
	now time.Time
}

func reach(t *testing.T, state State) *driver {
	t.Helper()
	d := &driver{New("w"), time.Unix(1000, 0)}
	d.send(paths[state]...)
	if d.State() != state {
		t.Fatalf("the path to %v leads to %v", state, d.State())
	}
	return d
}

// send returns a description of all the effects.
func (d *driver) send(events ...Event) string {
	var words []string
	for _, event := range events {
		if _, isTick := event.(Tick); isTick && d.NextTick().After(d.now) {
			d.now = d.NextTick()
		}
		for _, effect := range d.Handle(d.now, event) {
			words = append(words, describe(effect))
		}
	}
	return strings.Join(words, ", ")
}

func describe(effect Effect) string {
	switch e := effect.(type) {
	case SendBeat:
		return "beat " + describeBeat(e.Beat)
	case SendDump:
		return "dump " + describeBeat(e.Beat)
	case StartEpoch:
		return fmt.Sprint("start ", e.Assignment.Epoch)
	case EndEpoch:
		return fmt.Sprint("end ", e.Epoch)
	case Exit:
		return fmt.Sprint("exit: ", e.Err)
	}
	return strings.TrimPrefix(fmt.Sprintf("%T", effect), "session.")
}

func describeBeat(beat wire.Beat) string {
	text := fmt.Sprint(beat.Epoch)
	if beat.Ready {
		text += " ready"
	}
	if beat.Trouble != nil {
		text += " trouble"
	}
	if beat.Leaving {
		text += " leaving"
	}
	if beat.Resting {
		text += " resting"
	}
	return strings.TrimSpace(text + " " + beat.LinkFailure)
}

func TestTransitions(t *testing.T) {
	type events = []Event
	absent := HelloFailed{NoCoordinator: true}
	refusal := Welcomed{wire.Welcome{Refusal: "other weights"}}
	foreign := Ordered{wire.Order{Session: "theirs", Fence: 9}}
	for _, c := range []struct {
		name    string
		from    State
		events  events
		effects string
		to      State
	}{
		{"the first tick says hello", Alone, events{Tick{}}, "SendHello", Greeting},
		{"one hello is open at a time", Greeting, events{Tick{}, Tick{}}, "", Greeting},
		{"a failed hello is repeated", Greeting, events{HelloFailed{}, Tick{}}, "SendHello", Greeting},
		{"waiting is logged once", Greeting, events{absent, Tick{}, absent}, "LogWaiting, SendHello", Alone},
		{"a welcome admits", Greeting, events{welcome}, "LogJoined, beat 0", Spare},
		{"a refusal ends the worker", Greeting, events{refusal}, "exit: refused by the coordinator: other weights", Exited},
		{"a repeated answer is ignored", Serving, events{welcome, refusal, absent}, "", Serving},
		{"orders need a welcome", Greeting, events{assign(5), rejoin, dump}, "", Greeting},
		{"a spare beats at each tick", Spare, events{Tick{}, pulse, Tick{}}, "beat 0, beat 0", Spare},
		{"an assignment starts a rank", Spare, events{assign(5)}, "start 5, beat 5", Loading},
		{"a running rank is not replaced", Serving, events{assign(5), assign(6)}, "", Serving},
		{"a stopping rank is not replaced", Ending, events{assign(6)}, "", Ending},
		{"a fence stops a late assignment", Spare, events{fence(5), assign(5), assign(4)}, "", Spare},
		{"an epoch runs once", Ending, events{EpochEnded{5}, assign(5)}, "beat 0", Spare},
		{"a later epoch follows", Ending, events{EpochEnded{5}, assign(6)}, "beat 0, start 6, beat 6", Loading},
		{"loading ends with a beat", Loading, events{Loaded{Epoch: 5, LinkFailure: "no route"}}, "beat 5 ready no route", Serving},
		{"a load can fail", Loading, events{failure}, "beat 5 trouble", Failed},
		{"trouble is repeated", Serving, events{failure, Tick{}}, "beat 5 ready trouble, beat 5 ready trouble", Failed},
		{"another epoch's news is ignored", Loading, events{Loaded{Epoch: 4}, EpochFailed{Epoch: 4}, EpochEnded{4}}, "", Loading},
		{"a fenced rank has no news", Loading, events{fence(5), Loaded{Epoch: 5}, failure}, "end 5", Ending},
		{"a fence ends a rank once", Failed, events{fence(6), fence(6)}, "end 5", Ending},
		{"an older fence is ignored", Serving, events{fence(4)}, "", Serving},
		{"another coordinator cannot fence", Serving, events{foreign}, "", Serving},
		{"a stopping rank still beats", Ending, events{Tick{}}, "beat 5 ready", Ending},
		{"a dump changes nothing", Failed, events{dump}, "dump 5 ready trouble", Failed},
		{"a spare rejoins at the next tick", Spare, events{rejoin, Tick{}}, "LogLeft, SendHello", Greeting},
		{"a rank stops before it rejoins", Serving, events{rejoin, Tick{}, rejoin}, "LogLeft, end 5", Leaving},
		{"an order to rejoin from before it joined is ignored", Serving, events{rejoinAfter(999), rejoinAfter(1)}, "", Serving},
		{"one that answers a later heartbeat is obeyed", Serving, events{rejoinAfter(1000)}, "LogLeft, end 5", Leaving},
		{"so is one of the first release", Serving, events{rejoinAfter(0)}, "LogLeft, end 5", Leaving},
		{"a fenced rank is not ended twice", Ending, events{rejoin}, "LogLeft", Leaving},
		{
			"a new coordinator may use lower epochs", Leaving, events{EpochEnded{5}, Tick{}, welcome, assign(2)},
			"SendHello, LogJoined, beat 0, start 2, beat 2", Loading,
		},
		{"a closed connection ends the worker", Serving, events{LinkLost{errors.New("closed")}}, "exit: closed", Exited},
		{"nothing follows the exit", Exited, events{Tick{}, welcome, LinkLost{}}, "", Exited},
	} {
		t.Run(c.name, func(t *testing.T) {
			d := reach(t, c.from)
			if got := d.send(c.events...); got != c.effects || d.State() != c.to {
				t.Errorf("got %q and %v, want %q and %v", got, d.State(), c.effects, c.to)
			}
		})
	}
}

func TestUnansweredHelloIsRepeatedAfterItsTimeout(t *testing.T) {
	d := reach(t, Greeting)
	start := d.now
	for d.send(Tick{}) == "" {
	}
	if waited := d.now.Sub(start); waited != HelloTimeout {
		t.Errorf("the second hello came after %v", waited)
	}
}

func TestEarlyTickDoesNothing(t *testing.T) {
	d := reach(t, Spare)
	if effects := d.Handle(d.NextTick().Add(-time.Nanosecond), Tick{}); len(effects) != 0 {
		t.Errorf("got %v", effects)
	}
}

func TestWorkerLeavesAfterAMinuteWithoutItsCoordinator(t *testing.T) {
	d := reach(t, Failed)
	d.now = d.now.Add(time.Hour) // The worker was frozen, which must not count as silence.
	start := d.now
	for d.State() == Failed {
		d.send(Tick{}, Pulsed{Pulse: wire.Pulse{Session: "theirs"}})
	}
	if waited := d.now.Sub(start); waited != time.Minute || d.State() != Leaving {
		t.Errorf("it is %v after %v", d.State(), waited)
	}
}

func TestBeatCarriesTheTimesOfTheLastPulse(t *testing.T) {
	d := reach(t, Spare)
	d.send(pulse)
	later := d.now.Add(time.Second)
	beat := d.Handle(later, Tick{})[0].(SendBeat).Beat
	if beat.Worker != "w" || beat.PulseSentAt != 42 || beat.PulseHeardAt != report.At(d.now) || beat.SentAt != report.At(later) {
		t.Errorf("got %+v", beat)
	}
}

func TestRest(t *testing.T) {
	for name, c := range map[string]struct {
		event    Event
		effects  string
		nextTick time.Duration
	}{
		"a pulse is answered":  {pulse, "beat 5 ready resting", latePulse},
		"a late pulse ends it": {Tick{}, "beat 5 ready", wire.BeatInterval},
		"progress ends it":     {Pulsed{pulse.Pulse, Activity{Progress: 1}}, "beat 5 ready", wire.BeatInterval},
		"a step ends it":       {Pulsed{pulse.Pulse, Activity{Phase: fault.Draft}}, "beat 5 ready", wire.BeatInterval},
		"trouble ends it":      {failure, "beat 5 ready trouble", wire.BeatInterval},
		"leaving ends it":      {rejoin, "LogLeft, end 5", wire.BeatInterval},
	} {
		t.Run(name, func(t *testing.T) {
			d := reach(t, Serving)
			for beat := 1; beat <= beatsBeforeRest; beat++ {
				if got := d.send(pulse, Tick{}); strings.Contains(got, "resting") != (beat == beatsBeforeRest) {
					t.Fatalf("beat %d: %q", beat, got)
				}
			}
			if got := d.send(c.event); got != c.effects || d.NextTick().Sub(d.now) != c.nextTick {
				t.Errorf("got %q and a tick in %v, want %q and %v", got, d.NextTick().Sub(d.now), c.effects, c.nextTick)
			}
		})
	}
}

func TestOnlyAServingRankRests(t *testing.T) {
	for _, state := range []State{Spare, Loading, Failed} {
		d := reach(t, state)
		for range 2 * beatsBeforeRest {
			if got := d.send(pulse, Tick{}); strings.Contains(got, "resting") {
				t.Fatalf("a worker that is %v sent %q", state, got)
			}
		}
	}
}

func TestWorkerObeysNoLowerTerm(t *testing.T) {
	order := func(term uint64, o wire.Order) Event {
		o.Session, o.Term = "ours", term
		return Ordered{o}
	}
	d := reach(t, Greeting)
	d.send(Welcomed{wire.Welcome{Session: "ours", Term: 2}}, order(2, wire.Order{Assign: &wire.Assignment{Epoch: 5}}))
	if effects := d.send(order(1, wire.Order{Rejoin: true}), order(0, wire.Order{Fence: 9})); effects != "" {
		t.Errorf("a deposed leader has caused: %s", effects)
	}
	if effects := d.send(Pulsed{Pulse: wire.Pulse{Session: "next", Term: 3}}); effects != "LogNewLeader, end 5" {
		t.Errorf("a new leader has caused: %s", effects)
	}
	stale := Welcomed{wire.Welcome{Session: "ours", Term: 2}}
	if d.send(EpochEnded{5}, Tick{}, stale); d.State() != Alone {
		t.Errorf("the old leader's welcome has made it %v", d.State())
	}
	for range termTicks {
		d.send(Tick{})
	}
	if d.send(stale); d.State() != Spare {
		t.Errorf("long after the last of term 3 it is %v", d.State())
	}
}

func TestWorkerQuitsOnceItHasNoRank(t *testing.T) {
	serving := func(handsOver bool) *driver {
		d := reach(t, Greeting)
		d.send(Welcomed{wire.Welcome{Session: "ours", HandsOver: handsOver}}, assign(5), Loaded{Epoch: 5})
		return d
	}
	want := "beat 5 ready leaving, end 5, beat 0 leaving, exit: <nil>"
	if effects := serving(true).send(Quit{}, fence(5), EpochEnded{5}); effects != want {
		t.Errorf("got %q, want %q", effects, want)
	}
	for name, d := range map[string]*driver{"under the first release": serving(false), "as a spare": reach(t, Spare), "before it has joined": reach(t, Greeting)} {
		if d.send(Quit{}); d.State() != Exited {
			t.Errorf("%s it is %v", name, d.State())
		}
	}
	d := serving(true)
	if d.send(slices.Concat([]Event{Quit{}}, slices.Repeat([]Event{Tick{}}, quitTicks+1))...); d.State() != Exited {
		t.Errorf("under a silent coordinator it is %v", d.State())
	}
}
