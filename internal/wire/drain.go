package wire

// Drain asks for workers to be relieved of their ranks, and to be given no other. It is repeated until they have been.
type Drain struct {
	// Target is a worker's id, a host's name, or HOST:PID. Proof is that of the cluster's token for it.
	Target string `json:"target"`
	Proof  []byte `json:"proof"`
	// Force goes ahead even if no spare can take a rank.
	Force bool `json:"force,omitempty"`
}

// Drained answers a Drain.
type Drained struct {
	Refusal string `json:"refusal,omitempty"`
	// Free names the target's workers that can be stopped now, and Busy the others.
	Free []string `json:"free,omitempty"`
	Busy []string `json:"busy,omitempty"`
}

// WrongDrainToken is the refusal of a Drain whose Proof is wrong.
const WrongDrainToken = "the token is not the coordinator's: set LOCKSTEP_TOKEN or --token"
