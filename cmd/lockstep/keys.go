package main

import (
	"encoding/csv"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"

	"github.com/lockstep/lockstep/cmd/lockstep/internal/respell"
)

type keyVariable struct {
	name string
	read func(value string) ([]string, error)
}

// keyVariables lists each server's variables. The first server that has one set gives the keys.
// A server that was moved over with its environment must not become open, so the other servers' are read too.
var keyVariables = [][]keyVariable{
	{{"LOCKSTEP_API_KEY", oneKey}},
	{{"VLLM_API_KEY", oneKey}},
	{{"LLAMA_API_KEY", keysWithCommas}, {"LLAMA_ARG_API_KEY_FILE", respell.ReadKeyFile}},
}

// keysFromEnvironment returns the API keys of a server that was given none by a flag.
func keysFromEnvironment(log *slog.Logger) ([]string, error) {
	var keys, empty []string
	for _, variables := range keyVariables {
		for _, variable := range variables {
			value, isSet := os.LookupEnv(variable.name)
			if value == "" {
				if isSet {
					empty = append(empty, variable.name)
				}
				continue
			}
			more, err := variable.read(value)
			if err != nil {
				return nil, fmt.Errorf("%s %w", variable.name, err)
			}
			keys = append(keys, more...)
			log.Info("clients must show an API key from " + variable.name)
		}
		if len(keys) > 0 {
			return keys, nil
		}
	}
	for _, name := range empty {
		log.Warn(name + " is set but empty, so clients need no API key")
	}
	return nil, nil
}

func oneKey(value string) ([]string, error) { return []string{value}, nil }

// keysWithCommas reads a row of CSV, as llama-server does.
func keysWithCommas(value string) ([]string, error) {
	reader := csv.NewReader(strings.NewReader(value))
	reader.LazyQuotes = true
	row, _ := reader.Read() // only a blank value fails, and it holds no key
	for i := range row {
		row[i] = strings.TrimSpace(row[i])
	}
	keys := slices.DeleteFunc(row, func(key string) bool { return key == "" })
	if len(keys) == 0 {
		return nil, errors.New("holds no key, which would leave the server open: give one, or unset it")
	}
	return keys, nil
}
