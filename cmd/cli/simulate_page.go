package cli

import (
	"bytes"
	"fmt"
	"html"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/clipperhouse/displaywidth"

	"github.com/batchd/batchd/sched/sim"
)

const pageHead = `<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<style>
:root { color-scheme: light dark }
body { font: 15px/1.4 system-ui, sans-serif; max-width: 72rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
h1 { font-size: 1.4rem } h2, figcaption { font-size: 1rem; font-weight: 600 }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .2rem .8rem; text-align: left; border-bottom: 1px solid #8884 } .right { text-align: right }
main { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(28rem, 100%), 1fr)); gap: 1.5rem }
figure { margin: 0 } text { font-size: 12px; fill: currentColor } line { stroke: #8884 }
polyline { fill: none; stroke: currentColor; stroke-width: 1.6 } rect { fill: currentColor }
.s0 { color: #d55e00 } .s1 { color: #1a85c7 } .s2 { color: #009e73 } .key { margin-right: 1.5rem }
</style>
`

// The plots' size, and the frame of their data within it.
const (
	plotWidth, plotHeight                    = 560, 260
	plotLeft, plotRight, plotTop, plotBottom = 64.0, 530.0, 12.0, 232.0
)

// page is a report in HTML. All text goes through shown.
type page struct{ bytes.Buffer }

func shown(text string) string { return html.EscapeString(printable(text)) }

func (p *page) printf(format string, args ...any) { fmt.Fprintf(p, format+"\n", args...) }

// page needs no other file, and runs no script.
func (s *simulation) page() []byte {
	var p page
	p.printf("%s<title>%s</title><h1>%[2]s</h1>", pageHead, shown(s.title()))
	p.table(s.overview())
	p.printf("<ul>")
	for _, line := range s.omissions() {
		p.printf("<li>%s", shown(line))
	}
	p.printf("</ul><p>")
	scenarios := s.scenarios()
	for i, c := range scenarios {
		p.printf(`<span class="key"><span class="s%d">■</span> %s</span>`, i, shown(c.name))
	}
	users, widths := s.byUser(), s.byWidth()
	p.printf("<main>")
	p.bars("Mean slowdown by CPUs asked for", widths, func(f *sim.Figures) float64 { return f.MeanSlowdown })
	p.waitCurves(scenarios)
	hours := func(f *sim.Figures) float64 { return f.MeanWait.Hours() }
	p.bars("Mean wait in hours by CPUs asked for", widths, hours)
	p.bars("Mean wait in hours of the heaviest users", users[:min(len(users), usersShown)], hours)
	p.timelines("CPUs at work", scenarios, func(step sim.Step) float64 { return step.BusyCPUs })
	p.timelines("Jobs waiting", scenarios, func(step sim.Step) float64 { return step.Waiting })
	p.printf("</main><h2>By CPUs asked for</h2>")
	p.table(s.breakdown("CPUS", widths))
	p.printf("<h2>By user</h2>")
	p.table(s.breakdown("USER", users))
	return p.Bytes()
}

func (p *page) table(t *table) {
	widths := t.widths(0)
	cell := func(tag string, i int, text string) {
		if widths[i] > 0 {
			fmt.Fprintf(p, "<%s%s>%s", tag, textIf(t.columns[i].right, ` class="right"`), shown(text))
		}
	}
	p.printf("<table><tr>")
	for i, c := range t.columns {
		cell("th", i, c.title)
	}
	for _, row := range t.rows {
		p.printf("<tr>")
		for i, text := range row {
			cell("td", i, text)
		}
	}
	p.printf("</table>")
}

// plot is a figure that is being drawn. Its x runs from 0 to 1, and its y from 0 to top.
type plot struct {
	*page
	top float64
}

// plot begins a figure, with round steps on its y axis up to at least highest.
func (p *page) plot(title string, highest float64) plot {
	if highest <= 0 {
		highest = 1
	}
	step := math.Pow(10, math.Floor(math.Log10(highest/5)))
	for _, factor := range []float64{2, 2.5, 2} {
		if highest/step > 5 {
			step *= factor
		}
	}
	steps := math.Ceil(highest/step - 1e-9)
	g := plot{p, steps * step}
	p.printf(`<figure><figcaption>%s</figcaption><svg viewBox="0 0 %d %d" role="img" aria-label="%[1]s">`, shown(title), plotWidth, plotHeight)
	for i := range int(steps) + 1 {
		value := float64(i) * step
		p.printf(`<line x1="%g" x2="%g" y1="%.1f" y2="%.1[3]f"/><text x="%g" y="%.1[3]f" dy="4" text-anchor="end">%.6[5]g</text>`, plotLeft, plotRight, g.y(value), plotLeft-6, value)
	}
	return g
}

func (g plot) x(at float64) float64    { return plotLeft + at*(plotRight-plotLeft) }
func (g plot) y(value float64) float64 { return plotBottom - value/g.top*(plotBottom-plotTop) }
func (g plot) end()                    { g.printf("</svg></figure>") }

func (g plot) label(at float64, text string) {
	g.printf(`<text x="%.1f" y="%g" text-anchor="middle">%s</text>`, g.x(at), plotBottom+18, shown(text))
}

func (g plot) curve(series, points int, point func(i int) (at, value float64)) {
	var list strings.Builder
	for i := range points {
		at, value := point(i)
		fmt.Fprintf(&list, "%.1f,%.1f ", g.x(at), g.y(value))
	}
	g.printf(`<polyline class="s%d" points="%s"/>`, series, list.String())
}

func (p *page) bars(title string, groups []*jobGroup, value func(*sim.Figures) float64) {
	highest := 0.0
	for _, group := range groups {
		for _, f := range group.figures {
			if f != nil {
				highest = max(highest, value(f))
			}
		}
	}
	g, slot := p.plot(title, highest), 1/float64(len(groups))
	for n, group := range groups {
		const letterWidth = 7
		g.label((float64(n)+0.5)*slot, displaywidth.TruncateString(printable(group.name), int(slot*(plotRight-plotLeft)/letterWidth), "…"))
		width := 0.8 * slot / float64(len(group.figures))
		for i, f := range group.figures {
			if f != nil {
				p.printf(`<rect class="s%d" x="%.1f" y="%.1f" width="%.1f" height="%.1f"><title>%s: %.4g</title></rect>`,
					i, g.x((float64(n)+0.1)*slot+float64(i)*width), g.y(value(f)), g.x(width)-plotLeft, plotBottom-g.y(value(f)), shown(group.name), value(f))
			}
		}
	}
	g.end()
}

// waitCurves has a logarithmic axis, from a second to the longest wait.
func (p *page) waitCurves(scenarios []*scenario) {
	longest := time.Minute
	for _, c := range scenarios {
		longest = max(longest, c.MaxWait())
	}
	at := func(wait time.Duration) float64 {
		return math.Log(max(wait.Seconds(), 1)) / math.Log(longest.Seconds())
	}
	g := p.plot("Per cent of jobs that wait at most this long", 100)
	const day = 24 * time.Hour
	for _, wait := range []time.Duration{time.Second, 10 * time.Second, time.Minute, 10 * time.Minute, time.Hour, 6 * time.Hour, day, 7 * day, 30 * day} {
		if wait <= longest {
			g.label(at(wait), roughly(wait))
		}
	}
	for i, c := range scenarios {
		if c.Jobs > 0 {
			g.curve(i, len(c.Waits), func(percent int) (float64, float64) { return at(c.Waits[percent]), float64(percent) })
		}
	}
	g.end()
}

func (p *page) timelines(title string, scenarios []*scenario, value func(sim.Step) float64) {
	var times []time.Time
	highest := 0.0
	for _, c := range scenarios {
		for _, step := range c.Timeline {
			times, highest = append(times, step.Middle), max(highest, value(step))
		}
	}
	if len(times) == 0 {
		return
	}
	first := slices.MinFunc(times, time.Time.Compare)
	span := max(slices.MaxFunc(times, time.Time.Compare).Sub(first), 1)
	layout := time.DateOnly
	if span < 24*time.Hour {
		layout = time.TimeOnly
	} else if span < 10*24*time.Hour {
		layout = "Jan 2 15:04"
	}
	g := p.plot(title, highest)
	for _, at := range []float64{0.05, 0.35, 0.65, 0.95} {
		g.label(at, first.Add(time.Duration(at*float64(span))).Format(layout))
	}
	for i, c := range scenarios {
		g.curve(i, len(c.Timeline), func(n int) (float64, float64) {
			return float64(c.Timeline[n].Middle.Sub(first)) / float64(span), value(c.Timeline[n])
		})
	}
	g.end()
}
