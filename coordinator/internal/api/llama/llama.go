// Package llama has the routes that only llama-server has. Their keys and errors are those of package openai.
package llama

import (
	"net/http"

	"github.com/lockstep/lockstep/coordinator/internal/api/decode"
	"github.com/lockstep/lockstep/coordinator/internal/api/generate"
	"github.com/lockstep/lockstep/coordinator/internal/api/httpx"
	"github.com/lockstep/lockstep/internal/text/chat"
	"github.com/lockstep/lockstep/internal/text/tokenizer"
)

// Config describes the server as /props and /slots do.
type Config struct {
	Model *decode.Model
	// Tokenizer and Template may be nil.
	Tokenizer *tokenizer.Tokenizer
	Template  *chat.Template
	Version   string
	// Slots is how many sequences can run at once, and Busy returns how many do.
	Slots int
	Busy  func() (int, error)
}

// Protocol serves the routes. It is safe for concurrent use.
type Protocol struct{ config Config }

// New returns the protocol.
func New(cfg Config) *Protocol { return &Protocol{cfg} }

// Completion continues prompts.
func (p *Protocol) Completion(x *httpx.Exchange) error {
	return p.config.Model.Generate(x, decodeCompletion)
}

// Infill writes the code between a prefix and a suffix.
func (p *Protocol) Infill(x *httpx.Exchange) error { return p.config.Model.Generate(x, decodeInfill) }

// ApplyTemplate returns the prompt that a chat would be given.
func (p *Protocol) ApplyTemplate(x *httpx.Exchange) error {
	var c *generate.Conversation
	_, err := p.config.Model.Read(x, func(d *decode.Decoder) error {
		c = decode.ReadMessages(d.Body)
		c.Tools = decode.ReadTools(d.Body).Shown()
		return nil
	})
	if err != nil {
		return err
	}
	prompt, err := p.config.Model.Generator.Render(x.Context(), x.Account, c)
	if err != nil {
		return err
	}
	return x.Send(http.StatusOK, httpx.NewObject().With("prompt", prompt))
}

// Props describes the server.
func (p *Protocol) Props(x *httpx.Exchange) error {
	cfg, model := &p.config, p.config.Model
	var template, bos, eos string
	if cfg.Template != nil {
		template = cfg.Template.Source()
	}
	if t := cfg.Tokenizer; t != nil {
		for _, id := range t.Prefix() {
			bos += string(t.Bytes(id))
		}
		if id, ok := t.EOS(); ok {
			eos = string(t.Bytes(id))
		}
	}
	defaults := httpx.NewObject().With("params", settingsOf(&model.Defaults.Request)).With("n_ctx", model.MaxModelLen)
	props := httpx.NewObject().With("default_generation_settings", defaults).With("total_slots", cfg.Slots)
	props = props.With("model_alias", model.Names[0]).With("model_path", model.Root)
	props = props.With("modalities", httpx.Verbatim(`{"vision":false,"video":false,"audio":false}`))
	props = props.With("endpoint_slots", true).With("endpoint_props", false).With("endpoint_metrics", true)
	props = props.With("chat_template", template).With("bos_token", bos).With("eos_token", eos)
	// Tools work with any template, since the server describes them to a model whose template cannot.
	hasChat := cfg.Template != nil
	props = props.With("chat_template_caps", map[string]bool{"supports_tools": hasChat, "supports_tool_calls": hasChat, "supports_parallel_tool_calls": hasChat})
	return x.Send(http.StatusOK, props.With("build_info", "lockstep-"+cfg.Version).With("is_sleeping", false))
}

// Slots has an entry for each sequence that can run at once, which is how balancers learn the load.
// A sequence has no fixed place here, so the busy ones always come first.
func (p *Protocol) Slots(x *httpx.Exchange) error {
	cfg := &p.config
	busy, err := cfg.Busy()
	if err != nil {
		return err
	}
	if busy >= cfg.Slots && x.Request.URL.Query().Get("fail_on_no_slot") != "" {
		return httpx.Errorf(http.StatusServiceUnavailable, "no slot is free: %d sequences are running", busy)
	}
	return x.Send(http.StatusOK, httpx.List{Len: cfg.Slots, Item: func(i int) any {
		return httpx.NewObject().With("id", i).With("n_ctx", cfg.Model.MaxModelLen).With("is_processing", i < busy)
	}})
}

// SlotAction refuses to save, restore or erase a slot.
func (*Protocol) SlotAction(*httpx.Exchange) error {
	return httpx.Errorf(http.StatusBadRequest, "a slot holds no KV here, so it cannot be saved, restored or erased; --kv-store file:///DIR keeps KV on disk")
}

// Adapters lists the LoRA adapters, of which there are none.
func (*Protocol) Adapters(x *httpx.Exchange) error { return x.Send(http.StatusOK, httpx.List{}) }
