package bench

import (
	"errors"
	"fmt"
	"math"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/lockstep/lockstep/cmd/lockstep/internal/bench/report"
)

const (
	minLoad, maxLoad = 0.001, 1e6
	maxLevels        = 1000
)

// ParseLoads reads a list such as "1,2,4". In "1,2,4,...,256" and "10,20,...,100" the dots continue the pattern.
func ParseLoads(list string) ([]float64, error) {
	var loads []float64
	fields := strings.FieldsFunc(list, func(r rune) bool { return r == ',' || r == ' ' })
	dots := false
	for _, field := range fields {
		if field == "..." || field == "…" {
			dots = true
			continue
		}
		load, err := strconv.ParseFloat(field, 64)
		if err != nil || !(load >= minLoad && load <= maxLoad) {
			return nil, fmt.Errorf("%q is not a number from %g to %d", field, minLoad, int(maxLoad))
		}
		if dots {
			if loads, err = continuePattern(loads, load); err != nil {
				return nil, err
			}
		}
		if slices.Contains(loads, load) {
			return nil, fmt.Errorf("%s is listed twice; use --rounds to repeat a level", field)
		}
		loads, dots = append(loads, load), false
	}
	if dots || len(loads) == 0 {
		return nil, errors.New("the list must end with a number, as in 1,2,4,...,256")
	}
	return loads, nil
}

// continuePattern multiplies if the last three loads do, and otherwise adds.
func continuePattern(loads []float64, end float64) ([]float64, error) {
	n := len(loads)
	if n < 2 || loads[n-1] <= loads[n-2] || end <= loads[n-1] {
		return nil, errors.New("the dots need rising numbers, two before and one after, as in 1,2,4,...,256")
	}
	step, factor := loads[n-1]-loads[n-2], 1.0
	if n > 2 && math.Abs(loads[n-1]*loads[n-3]/(loads[n-2]*loads[n-2])-1) < 1e-9 {
		step, factor = 0, loads[n-1]/loads[n-2]
	}
	for len(loads) < maxLevels {
		next := math.Round((loads[len(loads)-1]*factor+step)*1e6) / 1e6
		if next >= end {
			return loads, nil
		}
		loads = append(loads, next)
	}
	return nil, fmt.Errorf("the dots stand for over %d levels", maxLevels)
}

// ParseSLO reads limits such as "ttft=500ms,tpot=50ms". As in vLLM and aiperf, a colon may replace the equals sign,
// and a bare number is milliseconds.
func ParseSLO(list string, percent float64) (*report.SLO, error) {
	slo := &report.SLO{Percent: percent}
	limits := map[string]*float64{"ttft": &slo.TTFT, "tpot": &slo.TPOT, "itl": &slo.ITL, "latency": &slo.Latency, "e2el": &slo.Latency}
	fields := strings.FieldsFunc(strings.ToLower(list), func(r rune) bool { return r == ',' || r == ' ' })
	if len(fields) == 0 {
		return nil, errors.New("no limit is given; write it like ttft=500ms,tpot=50ms")
	}
	for _, field := range fields {
		name, value, _ := strings.Cut(strings.Replace(field, ":", "=", 1), "=")
		limit, ok := limits[name]
		if !ok {
			return nil, fmt.Errorf("%q is not one of ttft, tpot, itl and latency; write it like ttft=500ms,tpot=50ms", name)
		}
		d, err := time.ParseDuration(value)
		if err != nil {
			d, err = time.ParseDuration(value + "ms")
		}
		if err != nil || d <= 0 {
			return nil, fmt.Errorf("%q needs a time above zero, as in %s=500ms", field, name)
		}
		*limit = milliseconds(d)
	}
	return slo, nil
}

// ParseHeaders reads headers that are written as Name=value or as "Name: value".
func ParseHeaders(entries []string) (http.Header, error) {
	header := http.Header{}
	for i, entry := range entries {
		end := strings.IndexAny(entry, "=:")
		name, value := strings.TrimSpace(entry[:max(end, 0)]), strings.TrimSpace(entry[end+1:])
		// The entry is not shown, since it may hold a secret.
		if !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(value) {
			return nil, fmt.Errorf("number %d is not a header; write it like X-Team=blue", i+1)
		}
		header.Add(name, value)
	}
	return header, nil
}
