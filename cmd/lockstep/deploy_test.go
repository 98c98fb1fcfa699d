package main

import (
	"encoding/json"
	"errors"
	"io"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"go.yaml.in/yaml/v3"
)

func readExample(t *testing.T, name string) string {
	t.Helper()
	text, err := os.ReadFile("../../deploy/" + name)
	if err != nil {
		t.Fatal(err)
	}
	return strings.ReplaceAll(string(text), "/etc/lockstep/", "../../deploy/")
}

type podSet struct {
	Spec struct {
		Claims   []any `yaml:"volumeClaimTemplates"`
		Template struct {
			Spec struct {
				Containers []struct {
					Image     string
					Args      []string
					Readiness any `yaml:"readinessProbe"`
				}
			}
		}
	}
}

// ownPodSets are those that run Lockstep's image.
func ownPodSets(t *testing.T) (all []podSet) {
	for decoder := yaml.NewDecoder(strings.NewReader(readExample(t, "kubernetes.yaml"))); ; {
		var object podSet
		if err := decoder.Decode(&object); errors.Is(err, io.EOF) {
			return all
		} else if err != nil {
			t.Fatal(err)
		}
		if containers := object.Spec.Template.Spec.Containers; len(containers) > 0 && containers[0].Image == "lockstep:latest" {
			all = append(all, object)
		}
	}
}

func podArguments(t *testing.T) (lines [][]string) {
	for _, object := range ownPodSets(t) {
		lines = append(lines, object.Spec.Template.Spec.Containers[0].Args)
	}
	return lines
}

func TestO7DeploymentExamplesCanBeUpgradedAndJoined(t *testing.T) {
	for _, object := range ownPodSets(t) {
		if container := object.Spec.Template.Spec.Containers[0]; container.Readiness == nil || len(object.Spec.Claims) == 0 {
			t.Errorf("%s lacks a readiness probe or a cache that outlives its pod", container.Args[0])
		}
	}
	if cfg, _, err := parseServe("--config", "../../deploy/serve.yaml"); err != nil || !strings.HasSuffix(cfg.NATSListen, ":4222") {
		t.Errorf("the worker's unit expects NATS at port 4222, and it is at %q (%v)", cfg.NATSListen, err)
	}
}

func TestDeploymentExamplesHaveValidCommandLines(t *testing.T) {
	lines := podArguments(t)
	for _, unit := range []string{"lockstep.service", "lockstep-worker.service"} {
		lines = append(lines, strings.Fields(regexp.MustCompile(`ExecStart=\S+ (.*)`).FindStringSubmatch(readExample(t, unit))[1]))
	}
	var image []string
	if err := json.Unmarshal([]byte(regexp.MustCompile(`\nCMD (.*)`).FindStringSubmatch(readExample(t, "Dockerfile"))[1]), &image); err != nil {
		t.Fatal(err)
	}
	if lines = append(lines, image); len(lines) != 5 {
		t.Fatalf("found %q, want five lines", lines)
	}
	for _, args := range lines {
		if args[0] == "worker" {
			if worker := newWorkerCommand(); worker.ParseFlags(args[1:]) != nil || worker.Flags().NArg() > 0 {
				t.Errorf("%q does not parse", args)
			}
		} else if cfg, notes, err := parseServe(args[1:]...); args[0] != "serve" || err != nil || len(notes) > 0 || cfg.Model == "" {
			t.Errorf("%q: model %q, notes %q, error %v", args, cfg.Model, notes, err)
		}
	}
}

func TestNATSReadsTheConfigurationOfTheKubernetesExample(t *testing.T) {
	text := strings.ReplaceAll(readExample(t, "kubernetes.yaml"), "$(LOCKSTEP_TOKEN)", "t0123")
	t.Setenv("POD_NAME", "lockstep-bus-0")
	t.Setenv("LOCKSTEP_TOKEN", "t0123")
	t.Setenv("ROUTES", strings.Join(strings.Fields(regexp.MustCompile(`(?s)\["nats://route.*?\]`).FindString(text)), " "))
	var options server.Options
	err := options.ProcessConfigString(regexp.MustCompile(`(?s)nats.conf: \|\n(.*?)\n---`).FindStringSubmatch(text)[1])
	if err != nil || !options.JetStream || len(options.Routes) != 3 || options.Authorization != "t0123" || options.Cluster.Password != "t0123" {
		t.Errorf("%v: routes %v, token %q", err, options.Routes, options.Authorization)
	}
}
