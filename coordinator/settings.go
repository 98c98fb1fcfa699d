package coordinator

import (
	"os"

	"github.com/lockstep/lockstep/coordinator/internal/children"
	"github.com/lockstep/lockstep/coordinator/internal/served"
	"github.com/lockstep/lockstep/internal/wire"
	"github.com/lockstep/lockstep/transport"
)

func (c *Config) modelSettings() served.Settings {
	settings := served.Settings{
		Model: c.Model, Revision: c.Revision, HubToken: c.HubToken, Overrides: c.ModelOverrides,
		Quantization: c.Quantization, DummyWeights: c.DummyWeights, Speculation: c.Speculation,
		Layout: c.layout(), Private: c.isPrivate(), Progress: os.Stderr,
	}
	if c.PrefillReplicas > 0 {
		settings.PrefillLayout = &c.layouts()[c.DataParallel]
	}
	return settings
}

// isPrivate reports that no worker but the server's own children can join, and that it shares no store.
func (c *Config) isPrivate() bool {
	reachable := c.NATS.URL+c.NATS.Token+c.NATSListen != ""
	return !reachable && c.LocalWorkers >= c.workers() && len(c.StoreURLs)+len(c.Stores) == 0
}

func (c *Config) textSettings() served.TextSettings {
	return served.TextSettings{
		Tokenizer: c.Tokenizer, ChatTemplate: c.ChatTemplate, GenerationConfig: c.GenerationConfig,
		HubToken: c.HubToken, Progress: os.Stderr, Log: c.Log,
	}
}

func (c *Config) launcher(nats transport.Config, m *served.Model) children.Launcher {
	launcher := children.Launcher{Command: c.WorkerCommand, NATS: nats, Stamp: m.Stamp, Digest: m.Digest, Stderr: os.Stderr}
	if m.Digest != wire.DummyDigest {
		launcher.ModelPath = m.Path
	}
	return launcher
}
