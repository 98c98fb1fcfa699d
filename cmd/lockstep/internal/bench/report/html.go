package report

import (
	_ "embed"
	"html/template"
	"io"
)

//go:embed page.html
var pageSource string

// colours is the number of classes s0, s1, … in page.html.
const colours = 6

type serverSection struct {
	*Server
	Facts       []fact
	Incidents   []incident
	Grid, Times grid
}

// WriteHTML writes one page that needs no other file and runs no script.
func (r *Report) WriteHTML(w io.Writer) error {
	page, err := template.New("page").Funcs(template.FuncMap{"colour": func(i int) int { return i % colours }}).Parse(pageSource)
	if err != nil {
		return err
	}
	view := struct {
		*Report
		Outcome  error
		Sections []serverSection
		Ratios   []ratioSection
		Plots    []plot
	}{Report: r, Outcome: r.Err(), Ratios: r.ratios(), Plots: r.plots()}
	for i := range r.Servers {
		s := &r.Servers[i]
		view.Sections = append(view.Sections, serverSection{s, r.facts(s), r.incidents(s), r.levelGrid(s, false), r.timeGrid(s)})
	}
	return page.Execute(w, view)
}
