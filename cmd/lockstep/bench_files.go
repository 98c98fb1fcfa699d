package main

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/lockstep/lockstep/cmd/lockstep/internal/bench"
	"github.com/lockstep/lockstep/cmd/lockstep/internal/bench/report"
	"github.com/lockstep/lockstep/internal/files/userfile"
)

const maxReportBytes = 4 << 30

// benchFiles are the reports that the load tester reads and writes.
type benchFiles struct {
	flags                    *pflag.FlagSet
	json, csv, html, records string
	from                     []string
	baseline                 string
	tolerance                float64
}

func (b *benchFiles) declare(f *pflag.FlagSet) {
	b.flags = f
	f.StringVar(&b.json, "json", "", "write the report to `FILE` as JSON; - is standard output")
	f.StringVar(&b.csv, "csv", "", "write the report to `FILE` as CSV")
	f.StringVar(&b.html, "html", "", "write the report to `FILE` as one page of plots")
	f.StringVar(&b.records, "records", "", "write a line of JSON for each request to `FILE`")
	f.StringArrayVar(&b.from, "from", nil, "send nothing, and show the report in this JSON `FILE`; repeat it to judge later runs against the first")
	f.StringVar(&b.baseline, "baseline", "", "judge this run against the report in this JSON `FILE`")
	f.Float64Var(&b.tolerance, "tolerance", 10, "`PERCENT` by which a figure may be worse than the baseline's, beyond the spread of rounds")
}

type benchOutput struct {
	flag, path string
	// write is nil for the records, which are written as they come.
	write func(*report.Report, io.Writer) error
}

func (b *benchFiles) outputs() []benchOutput {
	return slices.DeleteFunc([]benchOutput{
		{"json", b.json, (*report.Report).WriteJSON}, {"csv", b.csv, (*report.Report).WriteCSV}, {"html", b.html, (*report.Report).WriteHTML},
		{"records", b.records, nil},
	}, func(o benchOutput) bool { return o.path == "" })
}

// checkOutputs makes sure that each file can be written before the sweep rather than after it, and changes none.
func (b *benchFiles) checkOutputs(workload string) error {
	taken := append([]string{workload, b.baseline}, b.from...)
	for _, output := range b.outputs() {
		if slices.ContainsFunc(taken, func(path string) bool { return path == output.path || isSameFile(path, output.path) }) {
			return fmt.Errorf("--%s %s: another flag names that file; choose another", output.flag, output.path)
		}
		taken = append(taken, output.path)
		if info, err := os.Stat(output.path); output.path == "-" || err == nil && info.Mode()&os.ModeNamedPipe != 0 {
			continue
		}
		_, missing := os.Lstat(output.path)
		file, err := os.OpenFile(output.path, os.O_WRONLY|os.O_CREATE, 0o666)
		if err != nil {
			return fmt.Errorf("--%s: %w", output.flag, err)
		}
		file.Close()
		if missing != nil {
			os.Remove(output.path)
		}
	}
	return nil
}

func isSameFile(a, b string) bool {
	infoA, errA := os.Stat(a)
	infoB, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(infoA, infoB)
}

// readRuns reads the saved reports, the baseline first.
func (b *benchFiles) readRuns() (runs []report.Run, err error) {
	b.flags.Visit(func(flag *pflag.Flag) {
		if len(b.from) > 0 && !slices.Contains([]string{"from", "baseline", "tolerance", "json", "csv", "html"}, flag.Name) {
			err = fmt.Errorf("--from sends no requests, so --%s has no effect; leave one out", flag.Name)
		}
	})
	if err == nil && b.flags.Changed("tolerance") && b.baseline == "" && len(b.from) < 2 {
		err = errors.New("--tolerance needs --baseline, or --from twice")
	}
	if err != nil {
		return nil, err
	}
	paths := b.from
	if b.baseline != "" {
		paths = slices.Insert(paths, 0, b.baseline)
	}
	for _, path := range paths {
		data, err := userfile.ReadText(path, maxReportBytes)
		if err != nil {
			return nil, err
		}
		saved, err := report.Read(data)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
		runs = append(runs, report.Run{Name: path, Report: saved})
	}
	return runs, nil
}

// show writes one run, or the comparison of several. It returns the first error, or else the outcome.
func (b *benchFiles) show(cmd *cobra.Command, runs []report.Run, err error) error {
	last := runs[len(runs)-1].Report
	shown := last
	if len(runs) > 1 {
		compared, compareErr := report.Compare(runs, b.tolerance)
		if compareErr != nil && len(b.from) > 0 {
			return compareErr
		}
		shown, err = cmp.Or(compared, last), cmp.Or(err, compareErr)
	}
	table := cmd.OutOrStdout()
	// Files come first, and one that fails costs no other: a closed pipe must not lose an hour's measurements.
	for _, output := range b.outputs() {
		if output.path == "-" {
			table = cmd.ErrOrStderr()
		}
		switch {
		case output.flag == "json" && len(b.from) == 0: // It holds this run alone, so that it can be the next baseline.
			err = cmp.Or(err, output.save(last, cmd.OutOrStdout()))
		case output.write != nil:
			err = cmp.Or(err, output.save(shown, cmd.OutOrStdout()))
		}
	}
	return cmp.Or(err, shown.WriteTable(table), shown.Err())
}

func (o benchOutput) save(result *report.Report, stdout io.Writer) error {
	if o.path == "-" {
		return o.write(result, stdout)
	}
	var content bytes.Buffer
	if err := o.write(result, &content); err != nil {
		return err
	}
	return os.WriteFile(o.path, content.Bytes(), 0o666)
}

// recordFile writes records as JSON lines. It makes its file at the first, so that a test that cannot start overwrites nothing.
type recordFile struct {
	path string
	file *os.File
	out  *bufio.Writer
	err  error
}

func (b *benchFiles) recordTo(cfg *bench.Config, stdout io.Writer) *recordFile {
	r := &recordFile{path: b.records}
	if r.path == "-" {
		r.out = bufio.NewWriter(stdout)
	}
	if r.path != "" {
		cfg.Record = r.write
	}
	return r
}

func (r *recordFile) write(record report.Record) {
	if r.out == nil {
		r.file, r.err = os.Create(r.path)
		r.out = bufio.NewWriter(r.file)
	}
	if r.err == nil {
		r.err = json.NewEncoder(r.out).Encode(record)
	}
}

func (r *recordFile) close() error {
	if r.out != nil {
		r.err = cmp.Or(r.err, r.out.Flush())
	}
	if r.file != nil {
		r.err = cmp.Or(r.err, r.file.Close())
	}
	if r.err != nil {
		return fmt.Errorf("--records: %w", r.err)
	}
	return nil
}
