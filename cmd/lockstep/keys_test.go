package main

import (
	"log/slog"
	"os"
	"slices"
	"strings"
	"testing"
)

// setKeyVariables leaves only the given ones set. Each is NAME=VALUE.
func setKeyVariables(t *testing.T, assignments ...string) {
	for _, variable := range slices.Concat(keyVariables...) {
		t.Setenv(variable.name, "") // so that it is restored afterwards
		if err := os.Unsetenv(variable.name); err != nil {
			t.Fatal(err)
		}
	}
	for _, assignment := range assignments {
		name, value, _ := strings.Cut(assignment, "=")
		t.Setenv(name, value)
	}
}

func TestS11KeysComeFromTheOtherServersVariables(t *testing.T) {
	file := writeFile(t, "# ours\nf\ng\n")
	for _, c := range []struct {
		environment, keys []string
		logged            string
	}{
		{[]string{"VLLM_API_KEY=a,b"}, []string{"a,b"}, "from VLLM_API_KEY"},
		{[]string{`LLAMA_API_KEY=a,"b,c",`}, []string{"a", "b,c"}, "from LLAMA_API_KEY"},
		{[]string{"LLAMA_API_KEY=a", "LLAMA_ARG_API_KEY_FILE=" + file}, []string{"a", "f", "g"}, "from LLAMA_ARG_API_KEY_FILE"},
		{[]string{"LOCKSTEP_API_KEY=a", "VLLM_API_KEY=b"}, []string{"a"}, "from LOCKSTEP_API_KEY"},
		{[]string{"LOCKSTEP_API_KEY=", "VLLM_API_KEY=", "LLAMA_API_KEY=c"}, []string{"c"}, "from LLAMA_API_KEY"},
		{[]string{"VLLM_API_KEY="}, nil, "VLLM_API_KEY is set but empty"},
	} {
		setKeyVariables(t, c.environment...)
		var log strings.Builder
		keys, err := keysFromEnvironment(slog.New(slog.NewTextHandler(&log, nil)))
		if err != nil || !slices.Equal(keys, c.keys) || !strings.Contains(log.String(), c.logged) {
			t.Errorf("%v: got %q, %v and the log %q; want %q and %q", c.environment, keys, err, &log, c.keys, c.logged)
		}
	}
}

func TestS11TheFlagWinsOverVariables(t *testing.T) {
	setKeyVariables(t, "VLLM_API_KEY=variable")
	expectFields(t, "m", fields{"APIKeys": []string{"variable"}})
	expectFields(t, "m --api-key flag", fields{"APIKeys": []string{"flag"}})
}

func TestS11AVariableThatHoldsNoKeyStopsTheServer(t *testing.T) {
	for assignment, want := range map[string]string{
		"LLAMA_API_KEY=,": "LLAMA_API_KEY holds no key",
		"LLAMA_ARG_API_KEY_FILE=" + writeFile(t, "\n"): "LLAMA_ARG_API_KEY_FILE .* holds no key",
		"LLAMA_ARG_API_KEY_FILE=" + t.TempDir() + "/a": "LLAMA_ARG_API_KEY_FILE cannot be read",
	} {
		setKeyVariables(t, assignment)
		expectRefusal(t, "m", want)
	}
}
