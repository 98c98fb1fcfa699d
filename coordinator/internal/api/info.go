package api

import (
	"errors"
	"net/http"
	"slices"
	"strings"

	"github.com/lockstep/lockstep/coordinator/internal/api/field"
	"github.com/lockstep/lockstep/coordinator/internal/api/httpx"
	"github.com/lockstep/lockstep/coordinator/internal/request"
)

type modelCard struct {
	ID          string `json:"id"`
	Object      string `json:"object"`
	Created     int64  `json:"created"`
	OwnedBy     string `json:"owned_by"`
	Root        string `json:"root"`
	MaxModelLen int    `json:"max_model_len"`
}

func (s *server) card(name string) modelCard {
	return modelCard{name, "model", s.started, "lockstep", s.Root, s.MaxModelLen}
}

func (s *server) models(x *httpx.Exchange) error {
	cards := make([]modelCard, len(s.Names))
	for i, name := range s.Names {
		cards[i] = s.card(name)
	}
	return x.Send(http.StatusOK, map[string]any{"object": "list", "data": cards})
}

func (s *server) model(x *httpx.Exchange) error {
	name := x.Request.PathValue("name")
	if err := s.checkModel(name); err != nil {
		return err
	}
	return x.Send(http.StatusOK, s.card(name))
}

func (s *server) checkModel(name string) error {
	if slices.Contains(s.Names, name) {
		return nil
	}
	unknown := httpx.Errorf(http.StatusNotFound, "model %q does not exist; this server has %s", field.Shorten(name), strings.Join(s.Names, ", "))
	unknown.Field = "model"
	return unknown
}

// health does not fail for a full queue, or a supervisor would restart a server for being busy.
func (s *server) health(x *httpx.Exchange) error {
	if err := s.Engine.Health(); err != nil {
		if cause, ok := errors.AsType[*request.Unavailable](err); !ok || !cause.Overloaded {
			failed := httpx.ErrorOf(err)
			failed.Status = http.StatusServiceUnavailable
			return failed
		}
	}
	return x.Send(http.StatusOK, map[string]string{"status": "ok"})
}

func (s *server) version(x *httpx.Exchange) error {
	return x.Send(http.StatusOK, map[string]string{"version": s.Version})
}
