package client

import (
	"context"
	"fmt"
	"maps"
	"regexp"
	"strconv"
	"strings"

	"github.com/lockstep/lockstep/internal/report"
)

// About is what a server says of itself. A field that it does not give is empty.
type About struct {
	Version  string
	Settings map[string]string
}

// Status reads Lockstep's /debug/status.
func (c *Client) Status(ctx context.Context) (status report.Status, err error) {
	err = c.fetchJSON(ctx, "/debug/status", nil, &status)
	return status, err
}

// About asks in the way of Lockstep, llama-server or vLLM.
func (c *Client) About(ctx context.Context, model Model) About {
	about := About{Settings: map[string]string{}}
	if model.MaxLen > 0 {
		about.Settings["max-model-len"] = strconv.Itoa(model.MaxLen)
	}
	if status, err := c.Status(ctx); err == nil && status.Version != "" {
		about.addLockstep(status)
	} else if model.IsLlamaCpp() {
		c.askLlamaServer(ctx, &about)
	} else {
		c.askVLLM(ctx, &about)
	}
	return about
}

func (a *About) addLockstep(status report.Status) {
	a.Version = "lockstep " + status.Version
	maps.Copy(a.Settings, status.Settings)
	for _, group := range status.Groups {
		var ranks []string
		for _, rank := range group.Ranks {
			ranks = append(ranks, fmt.Sprintf("%s, %s, %d threads", rank.Device, rank.CPU, rank.Threads))
		}
		a.Settings[fmt.Sprintf("group %d", group.Group)] = fmt.Sprintf("%s, %d pages of KV (%s)", group.Layout, group.Pages, strings.Join(ranks, "; "))
	}
}

func (c *Client) askLlamaServer(ctx context.Context, about *About) {
	var props struct {
		Build    string `json:"build_info"`
		Slots    int    `json:"total_slots"`
		Defaults struct {
			Context int `json:"n_ctx"`
		} `json:"default_generation_settings"`
	}
	if c.fetchJSON(ctx, "/props", nil, &props) == nil {
		about.Version = strings.TrimSpace("llama-server " + props.Build)
		about.Settings["total_slots"] = strconv.Itoa(props.Slots)
		about.Settings["n_ctx"] = strconv.Itoa(props.Defaults.Context)
	}
}

var (
	cacheInfo  = regexp.MustCompile(`(?m)^vllm:cache_config_info\{.*`)
	cacheLabel = regexp.MustCompile(`[{,](block_size|cache_dtype|enable_prefix_caching|gpu_memory_utilization|num_gpu_blocks)="([^"]*)"`)
)

func (c *Client) askVLLM(ctx context.Context, about *About) {
	var reply struct{ Version string }
	if c.fetchJSON(ctx, "/version", nil, &reply) == nil && reply.Version != "" {
		about.Version = reply.Version
	}
	page, _ := c.fetch(ctx, "/metrics", nil) // A server without the page has no settings to give.
	for _, label := range cacheLabel.FindAllSubmatch(cacheInfo.Find(page), -1) {
		about.Settings[string(label[1])] = string(label[2])
	}
}
