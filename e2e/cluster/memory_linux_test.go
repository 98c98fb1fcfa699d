package cluster

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/lockstep/lockstep/e2e/internal/rig"
)

func TestLocalRanksShareMemoryThatEndsWithTheirEpoch(t *testing.T) {
	t.Parallel()
	s := rig.Serve(t, tiny(t), "-pp 2 -tp 2 --threads 1")
	answersRight(t, s)
	provoke(s, func() { rig.Signal(t, rankPIDs(s)[1], syscall.SIGKILL) })
	s.AwaitReady()
	answersRight(t, s)
	collectivesAre(t, s, "direct")
	memoryIsShared(t, s, "[[1 2 3] [0 2 3] [0 1 3] [0 1 2]]")
	for rank, pid := range rankPIDs(s) {
		maps, err := os.ReadFile(fmt.Sprintf("/proc/%d/maps", pid))
		if n := strings.Count(string(maps), "/memfd:lockstep-link (deleted)"); err != nil || n != 3 {
			t.Errorf("rank %d maps the nameless memory of %d links, want 3 (%v)", rank, n, err)
		}
	}
}

func TestRanksOfDifferentUsersShareNoMemory(t *testing.T) {
	t.Parallel()
	if os.Geteuid() != 0 {
		rig.Skip(t, "starting a worker as another user needs root")
	}
	rig.Need(t, "setpriv")
	s := rig.Launch(t, tiny(t), "-tp 3 --local-workers 0")
	join(t, s, "")
	// The capability lets it reach the binary and its cache in the test's private folders.
	startWorker(t, joinFlags(s), strings.Fields("setpriv --reuid 65534 --inh-caps +dac_override --ambient-caps +dac_override")...).Await("joined")
	join(t, s, "")
	s.AwaitReady()
	collectivesAre(t, s, "direct")
	memoryIsShared(t, s, "[[2] [] [0]]")
	answersRight(t, s)
}
