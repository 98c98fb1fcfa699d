package lease

import (
	"bytes"
	"encoding/json"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/lockstep/lockstep/coordinator/internal/cluster"
)

func goldenEntry(t *testing.T) Entry {
	t.Helper()
	text, err := os.ReadFile("testdata/lease-v1.json")
	if err != nil {
		t.Fatal(err)
	}
	entry := Entry{Revision: 10}
	if err := json.Unmarshal(text, &entry.Record); err != nil {
		t.Fatal(err)
	}
	if again, _ := json.Marshal(entry.Record); !bytes.Equal(again, bytes.TrimSpace(text)) {
		t.Fatalf("the record is now written as %s", again)
	}
	return entry
}

// waitsFor returns how long an elector reads an entry before it writes, and that write.
func waitsFor(t *testing.T, e *Elector, entry Entry) (time.Duration, Call) {
	t.Helper()
	start := time.Unix(1000, 0)
	for now := start; ; {
		call := e.Next(now, cluster.Snapshot{})
		if call.Write != nil {
			return now.Sub(start), call
		}
		wait, err := e.Done(now, call, entry, nil)
		if err != nil {
			t.Fatal(err)
		}
		now = now.Add(wait)
	}
}

func standby(seqs string) *Elector {
	return NewElector(Record{Holder: "B", Settings: map[string]string{"--max-num-seqs": seqs, "of a later release": "x"}})
}

func TestReleasedLeaseOfTheFirstFormatIsTakenAtOnceWithItsSeats(t *testing.T) {
	waited, call := waitsFor(t, standby("256"), goldenEntry(t))
	if w := call.Write; waited != 0 || call.Expected != 10 || w.Term != 4 || w.Workers.Seats[0].Rank != 1 {
		t.Errorf("after %v it writes %+v", waited, w)
	}
}

func TestWhoWaitsHowLong(t *testing.T) {
	released, held := goldenEntry(t), goldenEntry(t)
	held.IsReleased = false
	forHeld, _ := waitsFor(t, standby("256"), held)
	if forHeld <= Duration {
		t.Errorf("a lease is taken after %v, while its holder may still lead", forHeld)
	}
	reluctant := standby("256")
	reluctant.IsReluctant = true
	if waited, _ := waitsFor(t, reluctant, released); waited <= forHeld {
		t.Errorf("one that is about to end takes the lease after %v", waited)
	}
	if waited, call := waitsFor(t, standby("7"), released); waited <= forHeld || call.Write.Workers.Seats != nil {
		t.Errorf("one with other settings takes the lease after %v, with %+v", waited, call.Write.Workers)
	}
}

func TestRenewalThatIsAnsweredTooLateEndsTheTenure(t *testing.T) {
	e := standby("256")
	_, call := waitsFor(t, e, goldenEntry(t))
	start := call.sentAt
	_, _ = e.Done(start, call, Entry{Revision: 11}, nil)
	renewal := e.Next(start.Add(Duration-time.Millisecond), cluster.Snapshot{})
	_, _ = e.Done(start.Add(Duration), renewal, Entry{Revision: 12}, nil)
	if tenure, _ := e.Tenure(); tenure.Term != 0 {
		t.Errorf("it still leads in term %d", tenure.Term)
	}
	if next := e.Next(start.Add(Duration), cluster.Snapshot{}); next.Write == nil || next.Write.Term != 5 {
		t.Errorf("it goes on with %+v", next.Write)
	}
}

func TestLivingLeaderWithOtherSettingsIsAnError(t *testing.T) {
	e, entry := standby("7"), goldenEntry(t)
	entry.IsReleased = false
	_, first := e.Done(time.Unix(1000, 0), Call{}, entry, nil)
	entry.Revision++
	_, second := e.Done(time.Unix(1001, 0), Call{}, entry, nil)
	if first != nil || second == nil || !strings.Contains(second.Error(), `--max-num-seqs is "256" there and "7" here`) {
		t.Errorf("first %v, then %v", first, second)
	}
}
