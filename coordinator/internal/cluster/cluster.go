// Package cluster knows the workers. It admits them, forms them into groups, fences a group that stalls, replaces the
// worker that is to blame, and starts the local ones. It knows nothing of requests.
//
// It is a pure state machine, with no socket, goroutine or random source: time is an argument, events come in,
// and effects go out. Only the groups' circuit breakers look at the time themselves.
package cluster

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base32"
	"encoding/binary"
	"log/slog"
	"time"

	"github.com/lockstep/lockstep/coordinator/internal/deploy"
	"github.com/lockstep/lockstep/coordinator/internal/stall"
	"github.com/lockstep/lockstep/internal/layout"
	"github.com/lockstep/lockstep/internal/report"
	"github.com/lockstep/lockstep/internal/wire"
)

// The ways in which ranks exchange collectives.
const (
	CollectivesAuto   = "auto"
	CollectivesNATS   = "nats"
	CollectivesDirect = "direct"
)

// Settings describe a Cluster. None has a default.
type Settings struct {
	Topology deploy.Topology
	KV       deploy.KV
	// MemoryUtilization is the share of its free memory that a worker on another host may fill.
	MemoryUtilization float64
	// StepBytes is kept free on a GPU, for a step's activations.
	StepBytes  int64
	MaxWorkers int

	Model     Model
	ModelName string
	// Assignment has the fields that are the same for every rank in every epoch.
	Assignment wire.Assignment

	// Session names this coordinator's process, and Host its host.
	Session, Host string
	// Token is what workers must prove that they know. Secret is random, and known to nobody else.
	Token, Secret string

	// Term is that of the coordinator's lease, and zero without failover.
	Term uint64
	// Predecessor is what the last leader has left in the lease. IsTakeover says that it has led until just now.
	Predecessor Snapshot
	IsTakeover  bool

	Collectives     string
	IsNATSEncrypted bool

	StallTimeout, RecoveryTimeout time.Duration
}

// Model is what forming a group needs to know of the model.
type Model interface {
	Bytes(l layout.Layout, rank int) (weights, page int64)
	LayerPageBytes(l layout.Layout, rank int) int64
	// StateBytes is the memory of a rank's part of one slot for recurrent state, and LayerStateBytes that of one layer of it.
	StateBytes(l layout.Layout, rank int) int64
	LayerStateBytes(l layout.Layout, rank int) int64
	// Window and WindowBytes are as in deploy.Memory.
	Window() int
	WindowBytes(l layout.Layout, rank int) (page, windowPage int64)
	DrafterFor(l layout.Layout, rank int, local bool) *wire.Drafter
	MissingTypes(known []string) []string
	MissingCapabilities(known []string) []string
}

// scope is what every part of the machine sees while one event is handled.
type scope struct {
	Settings
	now     stall.Moment
	link    link
	effects []Effect
	// hasServed is set once some group has been ready.
	hasServed bool
	secrets   uint64
	lastEpoch uint64
}

// newEpoch follows the time, so that epochs are unique across restarts.
func (s *scope) newEpoch() uint64 {
	s.lastEpoch = max(s.lastEpoch+1, uint64(s.now.Wall.UnixMilli()))
	return s.lastEpoch
}

func (s *scope) order(worker string, order wire.Order) {
	order.Term = s.Term
	s.emit(SendOrder{worker, order})
}

func (s *scope) emit(effect Effect) { s.effects = append(s.effects, effect) }

func (s *scope) info(message string, args ...any) { s.emit(Log{slog.LevelInfo, message, args}) }

func (s *scope) warn(message string, args ...any) { s.emit(Log{slog.LevelWarn, message, args}) }

// newSecret returns a text that nobody without Settings.Secret can foresee.
func (s *scope) newSecret() string {
	s.secrets++
	mac := hmac.New(sha256.New, []byte(s.Secret))
	mac.Write(binary.AppendUvarint(nil, s.secrets))
	return base32.StdEncoding.EncodeToString(mac.Sum(nil))[:26]
}

// Cluster is the state of all workers and groups.
type Cluster struct {
	*scope
	gate     gate
	roster   roster
	children children
	seating  seating
	spares   spares
	heirs    inheritance
	groups   []*group
	isDue    bool
}

// New returns a cluster without workers. Its first Supervise starts the local ones.
func New(settings Settings, now stall.Moment) *Cluster {
	s := &scope{Settings: settings, now: now, link: link{heardAt: now.Awake}}
	c := &Cluster{scope: s, isDue: true}
	c.roster = newRoster(s)
	c.seating = seating{scope: s, longest: settings.KV.Longest}
	c.gate = gate{scope: s, roster: &c.roster, seating: &c.seating}
	c.children = newChildren(s, &c.roster)
	for index, full := range settings.Topology.Layouts {
		c.groups = append(c.groups, newGroup(index, full, settings.Topology.IsPrefill(index)))
	}
	c.spares = spares{scope: s, roster: &c.roster, seating: &c.seating}
	c.heirs = inherit(s, &c.seating, c.groups)
	return c
}

// IsDue reports that a worker's state has changed, so that the next Supervise should not wait for a tick.
func (c *Cluster) IsDue() bool { return c.isDue }

// Handle is the transition function. The effects that it returns are valid until the next call.
func (c *Cluster) Handle(now stall.Moment, event Event) []Effect {
	c.now = now
	clear(c.effects)
	c.effects = c.effects[:0]
	switch e := event.(type) {
	case Hello:
		c.greet(e)
	case Stranger:
		c.gate.refuse(&wire.Hello{Host: e.Host}, wrongToken)
	case Beat:
		c.hear(e.Beat)
	case PortTested:
		c.roster.portTested(e)
	case Probed:
		c.isDue = c.roster.probed(e) || c.isDue
	case ChildEnded:
		c.children.ended(e)
		c.isDue = true
	case ChildInspected:
		c.children.inspected(e)
	case Drain:
		c.emit(SendDrained{e.Reply, c.roster.drain(e.Drain)})
		c.isDue = true
	case PagesCopied:
		c.groups[e.Group].succession.copied(e.Epoch)
		c.isDue = true
	case LinkEchoed:
		c.link.echo(now)
	case LinkBroke:
		c.link.brokeAt = now.Awake
		c.link.lostAt = now.Awake
		c.isDue = true
	case StallExplained:
		c.explained(e.Report)
	case Supervise:
		c.supervise(e)
	}
	return c.effects
}

func (c *Cluster) supervise(e Supervise) {
	c.isDue = false
	// The count can show a break before LinkBroke does.
	if c.link.breaks != e.Breaks {
		c.link.breaks, c.link.brokeAt = e.Breaks, c.now.Awake
	}
	c.roster.probeSilent()
	for _, g := range c.groups {
		g.flight = e.Flight(g.index)
		c.judge(g)
		c.spares.relieve(g)
	}
	c.heirs.summon()
	c.roster.forgetLost()
	c.children.tend()
	c.regroup()
	c.spares.preload(c.groups)
	c.roster.repeatOrders()
	if err := c.children.hopeless(); err != nil && !c.mayServe() {
		c.emit(Exit{err})
	}
}

// mayServe reports whether a group that answers requests is ready or about to be.
func (c *Cluster) mayServe() bool {
	for _, g := range c.groups[:c.Topology.Decoders] {
		if g.state == report.Ready || g.state == report.Loading {
			return true
		}
	}
	return false
}
