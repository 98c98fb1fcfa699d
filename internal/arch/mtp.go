package arch

// An MTP head has these tensors besides those of a decoder of one layer.
const (
	TokenNorm Role = "token_norm"
	StateNorm Role = "state_norm"
	Fusion    Role = "fusion" // [Hidden, 2·Hidden]: the token's columns, and then the state's
)

var mtpRoles = []Role{TokenNorm, StateNorm, Fusion}

// MTPHead describes the head with which a model predicts the token after the next: one attention layer like its own.
func (c Config) MTPHead() Config {
	c.MTP = true
	c.Layers = 1
	c.RecurrentLayers = nil
	c.Delta = DeltaShape{}
	c.DenseLayers = nil
	c.Types = nil
	return c
}
