package main

import "testing"

func TestRowGivesRatioAndVerdict(t *testing.T) {
	got := func(value float64) figure { return figure{value: value, measured: true} }
	rate, delay := workload{title: "rate", unit: jobsPerSecond, timesSlurm: 3}, workload{title: "delay", timesSlurm: 20}
	for want, row := range map[string]string{
		"| rate | 300 jobs/s | 60 jobs/s | 5.0× | 3× Slurm | yes |": rate.row(got(300), got(60)),
		"| rate | failed | 60 jobs/s |  | 3× Slurm |  |":            rate.row(figure{failed: true}, got(60)),
		"| delay | 100.0 ms | 1.50 s | 15.0× | 20× Slurm | no |":    delay.row(got(0.1), got(1.5)),
		"| delay | 100.0 ms |  |  | 20× Slurm |  |":                 delay.row(got(0.1), figure{}),
		"| alone | 2.50 s |  |  | under 2.00 s | no |":              workload{title: "alone", under: 2}.row(got(2.5), figure{}),
	} {
		if row != want {
			t.Errorf("got  %s\nwant %s", row, want)
		}
	}
}
