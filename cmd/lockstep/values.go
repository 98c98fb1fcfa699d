package main

import (
	"encoding/json"
	"errors"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/lockstep/lockstep/cmd/lockstep/internal/respell"
)

func dashes(_ *pflag.FlagSet, name string) pflag.NormalizedName {
	return pflag.NormalizedName(strings.ReplaceAll(name, "_", "-"))
}

// count is a flag for a positive number, which may have a suffix as in 64k.
type count[N int | int64] struct{ n *N }

func (c count[N]) Type() string   { return "N" }
func (c count[N]) String() string { return strconv.FormatInt(int64(*c.n), 10) }

func (c count[N]) Set(text string) error {
	number, ok := respell.Number(text)
	if !ok || number < 1 || number >= 1<<53 || number != math.Round(number) {
		return errors.New("use a whole number from 1 up, such as 4096 or 4K")
	}
	*c.n = N(number)
	return nil
}

func countVar[N int | int64](flags *pflag.FlagSet, n *N, name string, byDefault N, usage string) {
	*n = byDefault
	flags.Var(count[N]{n}, name, usage)
}

// automatic is a count that also takes "auto", -1 and 0, which mean the default.
type automatic struct{ count[int] }

func (c automatic) Set(text string) error {
	if text == "auto" || text == "-1" || text == "0" {
		*c.n = 0
		return nil
	}
	return c.count.Set(text)
}

// duration is a flag for a positive time. A bare number is seconds.
type duration time.Duration

func (d *duration) Type() string   { return "time" }
func (d *duration) String() string { return time.Duration(*d).String() }

func (d *duration) Set(text string) error {
	parsed, err := time.ParseDuration(text)
	if err != nil {
		parsed, err = time.ParseDuration(text + "s")
	}
	if err != nil || parsed <= 0 {
		return errors.New("use a time above zero, such as 2s, 500ms or 5m")
	}
	*d = duration(parsed)
	return nil
}

func durationVar(flags *pflag.FlagSet, d *time.Duration, name string, byDefault time.Duration, usage string) {
	*d = byDefault
	flags.Var((*duration)(d), name, usage)
}

// optionalDuration is a duration that also takes 0 and -1, which turn something off.
type optionalDuration struct{ *duration }

func (d optionalDuration) Set(text string) error {
	if text == "0" || text == "-1" {
		*d.duration = 0
		return nil
	}
	return d.duration.Set(text)
}

// originList is a flag for a JSON list, as vLLM has it, or a list with commas.
type originList []string

func (o *originList) Type() string   { return "list" }
func (o *originList) String() string { return strings.Join(*o, ",") }

func (o *originList) Set(text string) error {
	origins := strings.Split(text, ",")
	if strings.HasPrefix(text, "[") && json.Unmarshal([]byte(text), &origins) != nil {
		return errors.New(`write it as '["https://example.com"]' or https://example.com`)
	}
	*o = append(*o, origins...)
	return nil
}

// jsonObject is a flag that respell builds from whole objects and dotted keys.
type jsonObject string

func (o *jsonObject) Type() string   { return respell.ObjectType }
func (o *jsonObject) String() string { return string(*o) }

func (o *jsonObject) Set(text string) error {
	*o = jsonObject(text)
	return nil
}

// words is a flag that takes several values, separated by spaces as in vLLM.
type words []string

func (w *words) Type() string   { return respell.WordsType }
func (w *words) String() string { return strings.Join(*w, " ") }

func (w *words) Set(text string) error {
	if text == "" {
		return errors.New("it is empty: is a variable unset?")
	}
	*w = append(*w, text)
	return nil
}
