package wire

// Checkpoint is the recurrent state after a sequence's first Position tokens, in a slot of its own.
type Checkpoint struct {
	Position int   `json:"position"`
	Slot     int32 `json:"slot"`
}

// StateCopy gives a sequence's slot the state of a checkpoint.
type StateCopy struct {
	From int32 `json:"from"`
	To   int32 `json:"to"`
}

// Transfer moves a checkpoint to the stores, or from them, beside the steps. Each rank sends a PieceRequest for each of
// its pieces, and then one more to say how the transfer has ended. No step writes the slot before that, or before Abandon.
type Transfer struct {
	// ID is unique within an epoch.
	ID         uint64     `json:"id"`
	Checkpoint Checkpoint `json:"checkpoint"`
	IsLoad     bool       `json:"load,omitempty"`
}

// PieceRequest brings a rank's part of a piece that is being saved, or asks for a whole piece that is being loaded.
type PieceRequest struct {
	Epoch    uint64 `json:"epoch"`
	Transfer uint64 `json:"transfer"`
	Rank     int    `json:"rank"`
	Index    int    `json:"index"`
	// IsEnd marks the rank's last request, which moves no piece. Err then says why the rank has failed, if it has.
	IsEnd bool   `json:"end,omitempty"`
	Err   string `json:"err,omitempty"`
	Data  Bulk   `json:"data,omitempty"`
}

// Piece answers a PieceRequest.
type Piece struct {
	Err  string `json:"err,omitempty"`
	Data Bulk   `json:"data,omitempty"`
}
