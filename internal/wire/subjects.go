package wire

import (
	"fmt"
	"regexp"
)

// The protocol versions that this build speaks.
const (
	OldestProtocol = 1
	Protocol       = 1
)

// Size limits. A larger frame is dropped unread.
const (
	MaxControlBytes = 1 << 20
	MaxDataBytes    = 256 << 20
)

// Subjects within a cluster.
const (
	HelloSubject   = "hello"   // worker → coordinator: Hello, answered by Welcome
	BeatSubject    = "beat"    // worker → coordinator: Beat
	PulseSubject   = "pulse"   // coordinator → all: Pulse
	ResultSubject  = "result"  // sampling rank → coordinator: Result
	SavedSubject   = "saved"   // rank → coordinator: Saved
	PieceSubject   = "piece"   // rank → coordinator: PieceRequest, answered by Piece
	WeightsSubject = "weights" // worker → coordinator: WeightsRequest, answered by Weights
	DrainSubject   = "drain"   // operator → coordinator: Drain, answered by Drained
	ResignSubject  = "resign"  // operator → leader: Drain without a target, answered by Drained
	EchoSubject    = "echo"    // rank → coordinator: an empty frame, answered by another
)

// OrderSubject carries the Orders for one worker.
func OrderSubject(worker string) string { return "order." + worker }

// StepSubject carries the Steps of one epoch to all of its ranks.
func StepSubject(epoch uint64) string { return fmt.Sprintf("step.%d", epoch) }

// CollectiveSubject carries the parts of collectives to one rank.
func CollectiveSubject(epoch uint64, rank int) string {
	return fmt.Sprintf("collective.%d.%d", epoch, rank)
}

// RankEchoSubject is where one rank answers the others, as the coordinator does on EchoSubject.
func RankEchoSubject(epoch uint64, rank int) string { return fmt.Sprintf("echo.%d.%d", epoch, rank) }

var workerID = regexp.MustCompile(`^[A-Za-z0-9_-]{1,64}$`)

// ValidWorkerID reports whether id is safe as one token of a subject.
func ValidWorkerID(id string) bool { return workerID.MatchString(id) }
