package wire

import (
	"crypto/hmac"
	"crypto/sha256"
	"time"

	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/fault"
	"github.com/lockstep/lockstep/internal/layout"
	"github.com/lockstep/lockstep/internal/report"
)

// How often each side shows that it is alive. A worker also beats at once when its state changes.
const (
	BeatInterval  = 100 * time.Millisecond
	PulseInterval = 200 * time.Millisecond
)

// Hello is a worker's offer to serve.
type Hello struct {
	Worker         string   `json:"worker"` // unique to the process
	Proof          []byte   `json:"proof"`  // see Proof
	Version        string   `json:"version"`
	OldestProtocol int      `json:"oldest_protocol"`
	Protocol       int      `json:"protocol"`
	Arithmetic     int      `json:"arithmetic"`
	Host           string   `json:"host"`
	PID            int      `json:"pid"`
	CPU            string   `json:"cpu"`
	ISA            string   `json:"isa"`
	Threads        int      `json:"threads"`
	FreeBytes      int64    `json:"free_bytes"`
	TensorTypes    []string `json:"tensor_types"`
	Digest         string   `json:"digest"` // of its own copy of the weights; empty if it has none
	LinkAddress    string   `json:"link_address"`
	Role           string   `json:"role,omitempty"` // the only kind of group that it joins; empty for any

	// Device starts with cpu or vulkan, and FreeBytes is that device's. A worker of the first release leaves it empty.
	Device string `json:"device,omitempty"`
	// HasOwnMemory says that the device's memory is not the host's.
	HasOwnMemory bool `json:"has_own_memory,omitempty"`
	// MaxLayerBytes bounds the memory of one layer's pages, unless it is zero.
	MaxLayerBytes int64 `json:"max_layer_bytes,omitempty"`
	// DeviceFailure says why the GPU that the worker was told to use cannot serve.
	DeviceFailure string `json:"device_failure,omitempty"`
	// Capabilities lists what it can do beyond the first release, whose workers ignore the keys that ask for it.
	Capabilities []string `json:"capabilities,omitempty"`
}

// Pooling is the capability to compute encoders, and to give vectors and a classifier's scores.
const Pooling = "pooling"

// RecurrentState is the capability to compute Qwen3.5's layers, and to keep and move their state.
const RecurrentState = "recurrent state"

// WindowedPages is the capability to keep the layers with a sliding window in pages of their own.
const WindowedPages = "windowed pages"

// LayerVariants is the capability to compute the layers of Gemma, gpt-oss and SmolLM3.
const LayerVariants = "layers of Gemma, gpt-oss and SmolLM3"

// QuantizedKV is the capability to keep pages in each of arch.QuantizedKVFormats.
const QuantizedKV = "a quantized KV cache"

// SharedMemory is the capability to move a direct link into shared memory.
const SharedMemory = "shared memory"

// Capabilities lists those of this build.
func Capabilities() []string {
	return []string{RecurrentState, Pooling, WindowedPages, LayerVariants, QuantizedKV, SharedMemory}
}

// The roles.
const (
	DecodeRole  = "decode"
	PrefillRole = "prefill"
)

// Proof shows that a worker knows the cluster's token, also on a NATS that does not ask for it.
func Proof(token, worker string) []byte {
	mac := hmac.New(sha256.New, []byte(token))
	mac.Write([]byte(worker))
	return mac.Sum(nil)
}

// Welcome answers a Hello.
type Welcome struct {
	Session string `json:"session"` // unique to the coordinator's process
	Refusal string `json:"refusal"` // both sides' values and the fix; empty if the worker is admitted
	// Term is that of the coordinator's lease, and zero without failover. A worker obeys none below the highest that it hears.
	Term uint64 `json:"term,omitempty"`
	// HandsOver says that the coordinator finds a successor for a worker whose beats say Leaving.
	HandsOver bool `json:"hands_over,omitempty"`
}

// Pulse tells workers that their coordinator is there and lets it estimate their clocks.
// It tells a second coordinator that the cluster's name is taken.
type Pulse struct {
	Session string        `json:"session"`
	Host    string        `json:"host"`
	PID     int           `json:"pid"`
	Started report.Micros `json:"started"`
	SentAt  report.Micros `json:"sent_at"`
	Term    uint64        `json:"term,omitempty"`
}

// Order says what a worker should be doing. It is repeated until the worker's beats agree, so losing one costs only time.
type Order struct {
	Session string      `json:"session"`
	Term    uint64      `json:"term,omitempty"`
	Assign  *Assignment `json:"assign,omitempty"`
	Fence   uint64      `json:"fence,omitempty"`  // leave this epoch and all before it
	Dump    bool        `json:"dump,omitempty"`   // reply with a Dump
	Rejoin  bool        `json:"rejoin,omitempty"` // the coordinator does not know this worker
	// Answers is the SentAt of the heartbeat that led to Rejoin, or BeforeAnyBeat. The first release leaves it zero.
	Answers report.Micros `json:"answers,omitempty"`
}

// BeforeAnyBeat marks a Rejoin that is only for a worker which has not joined in this term yet.
const BeforeAnyBeat report.Micros = 1

// Assignment makes a worker a rank of a group for one epoch.
type Assignment struct {
	Epoch     uint64        `json:"epoch"`
	FirstStep uint64        `json:"first_step"`
	Rank      int           `json:"rank"`
	Layout    layout.Layout `json:"layout"`
	Pages     int           `json:"pages"`
	// WindowPages, States and StateDrafts are as in arch.Spec.
	WindowPages int `json:"window_pages,omitempty"`
	States      int `json:"states,omitempty"`
	StateDrafts int `json:"state_drafts,omitempty"`

	Config       arch.Config   `json:"config"`
	Quantization string        `json:"quantization"`
	KVFormat     arch.KVFormat `json:"kv_format,omitempty"`
	Digest       string        `json:"digest"` // DummyDigest for seeded weights
	// Stamp is that of the coordinator's files. A worker whose own files have it need not hash them.
	// A server that tells nobody else of its weights starts without hashing them, and uses the stamp as Digest too.
	Stamp string `json:"stamp,omitempty"`

	Drafter *Drafter `json:"drafter,omitempty"` // for the sampling rank only

	// LinkAddresses has every rank's address, or none if the group is not to try direct links.
	LinkAddresses []string `json:"link_addresses"`
	LinkSecret    []byte   `json:"link_secret"`
	// MayShareMemory says of each rank whether it is to try shared memory. Two ranks try it if both are. It may be empty.
	MayShareMemory []bool `json:"may_share_memory,omitempty"`

	TracesEndpoint string `json:"traces_endpoint"`

	// IsRehearsal says that the worker only prepares for the rank. It has no peers, and its steps only load pages.
	IsRehearsal bool `json:"rehearsal,omitempty"`
	// WantsLabels asks for Beat.Labels.
	WantsLabels bool `json:"wants_labels,omitempty"`
}

// DummyDigest stands for weights that each rank generates from a seed.
const DummyDigest = "dummy"

// Beat is a worker's heartbeat.
type Beat struct {
	Worker  string `json:"worker"`
	Epoch   uint64 `json:"epoch"`             // zero when it has no part in any
	Ready   bool   `json:"ready"`             // loaded and listening for steps
	Resting bool   `json:"resting,omitempty"` // it is idle, so its next beat comes with the next pulse
	// Leaving says that it has been asked to stop, and will do so once it has no rank.
	Leaving bool `json:"leaving,omitempty"`
	// Labels says what its pages hold from earlier epochs. Only the first beat that is Ready has them.
	Labels Labels `json:"labels,omitempty"`
	// ResidentBytes is the memory of its process, or zero if that is not known.
	ResidentBytes int64 `json:"resident_bytes,omitempty"`
	// LinkFailure says why it has no direct link to some peer.
	LinkFailure string `json:"link_failure,omitempty"`
	// SharesMemoryWith lists the ranks to which its direct links go through shared memory.
	SharesMemoryWith []int `json:"shares_memory_with,omitempty"`

	// Progress moves many times a layer, and while weights or collectives' bytes move. Waiting never moves it.
	Progress uint64 `json:"progress"`
	report.Position
	// Trouble is why the rank cannot go on, and whom it blames.
	Trouble *fault.Error `json:"trouble,omitempty"`

	// Steps are those finished since the last beat.
	Steps []report.RankStep `json:"steps,omitempty"`

	SentAt       report.Micros `json:"sent_at"`
	PulseSentAt  report.Micros `json:"pulse_sent_at"` // of the last pulse heard, by the coordinator's clock
	PulseHeardAt report.Micros `json:"pulse_heard_at"`
}

// Dump is a worker's state for a stall report.
type Dump struct {
	Beat     Beat             `json:"beat"`
	Segments []report.Segment `json:"segments"` // of its current or last step
	Stacks   string           `json:"stacks"`
}

// WeightsRequest asks the coordinator for part of a tensor.
type WeightsRequest struct {
	Digest string      `json:"digest"`
	Region arch.Region `json:"region"`
	// Identify asks, instead of a region, for the digest of the content of weights that go by their stamp.
	Identify bool `json:"identify,omitempty"`
}

// Weights answers a WeightsRequest.
type Weights struct {
	DType  arch.DType `json:"dtype"`
	SHA256 []byte     `json:"sha256"`
	Err    string     `json:"err,omitempty"`
	Digest string     `json:"digest,omitempty"` // the answer to Identify
	Data   []byte     `json:"data"`             // last, so that encoding grows its buffer once
}

// WeightsSum is the checksum of Weights.
func WeightsSum(dtype arch.DType, data []byte) []byte {
	sum := sha256.New()
	sum.Write([]byte(dtype))
	sum.Write(data)
	return sum.Sum(nil)
}

// HasGPU reports whether the worker computes on one.
func (h *Hello) HasGPU() bool { return h.Device != "" && h.Device != "cpu" }
