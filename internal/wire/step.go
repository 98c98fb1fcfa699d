package wire

import "github.com/lockstep/lockstep/internal/fault"

// Step is one broadcast. It carries all that shapes the work, so ranks keep nothing but the contents of pages and slots.
type Step struct {
	Epoch  uint64  `json:"epoch"`
	Number uint64  `json:"step"` // consecutive within an epoch
	Chunks []Chunk `json:"chunks"`
	// Before the chunks are computed, ranks send their parts of the first pages and take theirs of the second.
	Save []Page `json:"save,omitempty"`
	Load []Page `json:"load,omitempty"`
	// For a model with recurrent state, ranks first end the abandoned transfers, then make the copies in order,
	// and then start the new transfers.
	Abandon   []uint64    `json:"abandon,omitempty"`
	Copies    []StateCopy `json:"copies,omitempty"`
	Transfers []Transfer  `json:"transfers,omitempty"`

	// Labels says what earlier steps have left in pages. Ranks only keep them for a later coordinator.
	Labels Labels `json:"labels,omitempty"`

	Ulysses bool   `json:"ulysses,omitempty"`
	Direct  bool   `json:"direct,omitempty"` // collectives use the direct links
	Drill   *Drill `json:"drill,omitempty"`
	// Follow has the MTP head compute the step's tokens too.
	Follow bool `json:"follow,omitempty"`
	// Traceparent is the step's span, in W3C form, if that is sampled.
	Traceparent string `json:"traceparent,omitempty"`
}

// Chunk is one sequence's part of a step. Its last len(Given)+Draws tokens each yield a token of the Result.
type Chunk struct {
	Tokens Int32s `json:"tokens"`
	Start  int    `json:"start"` // position of Tokens[0]
	Pages  Int32s `json:"pages"`
	// WindowPages is as in model.Chunk.
	WindowPages Int32s `json:"window_pages,omitempty"`
	// State is the slot of the sequence's recurrent state, and Checkpoints are the copies of it to take on the way.
	State       int32        `json:"state,omitempty"`
	Checkpoints []Checkpoint `json:"checkpoints,omitempty"`

	// Given are known next tokens to score.
	Given         Int32s `json:"given,omitempty"`
	GivenLogprobs int    `json:"given_logprobs,omitempty"`

	// Draws is how many next tokens to draw, after those. With more than one, the chunk ends in a draft.
	Draws    int    `json:"draws,omitempty"`
	Logprobs int    `json:"logprobs,omitempty"`
	Params   Params `json:"params"`
	// History is the tokens before Start, if the penalties need them.
	History   Int32s `json:"history,omitempty"`
	PromptLen int    `json:"prompt_len,omitempty"`
	// Banned tokens may not be drawn at positions before BannedUntil.
	Banned      Int32s `json:"banned,omitempty"`
	BannedUntil int    `json:"banned_until,omitempty"`
	// Masks has a sample.Row.Allowed for each draw, or none.
	Masks [][]byte `json:"masks,omitempty"`

	// Ahead is how many tokens the neural drafter is to guess afterwards. Pages has room for those.
	Ahead int `json:"ahead,omitempty"`
	// LeastProb lets the drafter stop once its own probability of its guess so far is below this.
	LeastProb float32 `json:"least_prob,omitempty"`
	// Unseen is the last tokens before Start, if a draft model must compute them first.
	Unseen Int32s `json:"unseen,omitempty"`
	// Next is the token after the chunk, which an MTP head needs if the chunk draws none.
	Next int32 `json:"next,omitempty"`

	// With Pool, the chunk yields a vector of the Result and no token.
	Pool *Pool `json:"pool,omitempty"`
	// PairStart is the position at which the second text of a pair starts, for a model with token types.
	PairStart int `json:"pair_start,omitempty"`
}

// Drafted is how many of the last tokens are guesses.
func (c *Chunk) Drafted() int { return max(0, c.Draws-1) }

// Accepted counts the leading guesses that equal the tokens drawn in their place, which is exact at any temperature.
func (c *Chunk) Accepted(drawn []Token) (n int) {
	for draft := c.Tokens[len(c.Tokens)-c.Drafted():]; n < len(draft) && draft[n] == drawn[n].ID; {
		n++
	}
	return n
}

// Rows is how many tokens the chunk yields.
func (c *Chunk) Rows() int { return len(c.Given) + c.Draws }

// Page names a page of the model, or of the draft model.
type Page struct {
	Number int32 `json:"number"`
	// Window is the windowed page of the same tokens, if the group has such pages.
	Window int32 `json:"window,omitempty"`
	Draft  bool  `json:"draft,omitempty"`
	Data   Bulk  `json:"data,omitempty"` // the whole page, where it is to be loaded
}

// Saved is one rank's parts of a Step's Save, in order. A part is empty where the rank has none.
type Saved struct {
	Epoch uint64 `json:"epoch"`
	Step  uint64 `json:"step"`
	Rank  int    `json:"rank"`
	Parts []Bulk `json:"parts"`
}

// Result answers a Step, with its chunks' rows in order.
type Result struct {
	Epoch   uint64   `json:"epoch"`
	Number  uint64   `json:"step"`
	Tokens  []Token  `json:"tokens"`
	Guesses *Guesses `json:"guesses,omitempty"`
	// Vectors has one for each chunk with a Pool.
	Vectors []Float32s `json:"vectors,omitempty"`
}

// Drill makes one rank fail on purpose at one place of a step.
type Drill struct {
	Rank   int         `json:"rank"`
	Layer  int         `json:"layer"`
	Phase  fault.Phase `json:"phase"`
	Action DrillAction `json:"action"`
}

// DrillAction is the way in which a drilled rank fails.
type DrillAction string

// The actions.
const (
	Stall    DrillAction = "stall"    // stops computing, and keeps beating
	Crash    DrillAction = "crash"    // kills its process
	Drop     DrillAction = "drop"     // loses the frames that it sends in a collective
	Mismatch DrillAction = "mismatch" // sends them as another collective
	Slow     DrillAction = "slow"     // takes 20 ms longer
	HangGPU  DrillAction = "gpu-hang" // blocks its GPU's queue
	LoseGPU  DrillAction = "gpu-lost" // finds that its GPU is lost
)
