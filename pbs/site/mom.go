package site

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/units"
	"github.com/batchd/batchd/pbs/qmgr"
)

// momStatusSeconds is the default of $status_update_time, which is the unit of $node_check_interval.
const momStatusSeconds = 45

// agentFlags is what a node daemon's settings become.
type agentFlags struct {
	from  string
	join  []string
	words []string
}

func (f agentFlags) commandLine() []string {
	return slices.Concat([]string{"--join", cmp.Or(strings.Join(f.join, ","), "SERVER"), "--token-file", "agent.token"}, f.words)
}

var momUncarried = sync.OnceValue(func() qmgr.Groups {
	return qmgr.Groups{
		qmgr.Unneeded.For("$logevent $loglevel $log_directory $log_file_max_size $log_file_roll_depth $log_file_suffix $log_keep_days", "the agent logs to standard error"),
		qmgr.Unneeded.For("$usecp $rcpcmd $rcp_cmd $spool_as_final_name $nospool_dir_list $attempt_to_make_dir", "output is written in place, or else delivered by the agents themselves"),
		qmgr.Unneeded.For("$restricted $pbsclient $clienthost $alias_server_name $remote_reconfig", "only daemons that joined with a token can reach an agent"),
		qmgr.Unneeded.For("$status_update_time $check_poll_time $timeout $jobstartblocktime $max_conn_timeout_micro_sec $max_updates_before_sending $job_exit_wait_time "+
			"$max_join_job_wait_time $resend_join_job_wait_time $mom_hierarchy_retry_time $thread_unlink_calls $reduce_prolog_checks $ext_pwd_retry $exec_with_exec "+
			"$enablemomrestart $configversion $jobdirectory_sticky $force_overwrite $use_smt $mom_oom_immunize", "it tunes a part of Torque that batchd does not have"),
		qmgr.Unneeded.For("$down_on_error", "a node whose health check fails always takes no jobs"),
		qmgr.Unneeded.For("$igncput $ignvmem $cputmult", "CPU time and virtual memory are not limited"),
		qmgr.Unneeded.For("$cuda_visible_devices", "each job's CUDA_VISIBLE_DEVICES is always set"),
		qmgr.Unsupported.For("$ignwalltime $ignmem $wallmult", "a job's walltime and memory are always enforced as it asked for them"),
		qmgr.Unsupported.For("$auto_ideal_load $auto_max_load", "give each agent its --max-load and --ideal-load as numbers"),
		qmgr.Unsupported.For("$checkpoint_interval $checkpoint_script $restart_script $checkpoint_run_exe $remote_checkpoint_dirs",
			"a checkpoint is a signal to the job, which saves itself: see checkpoint_signal"),
		qmgr.Unsupported.For("$preexec $job_starter $job_starter_run_privileged $presetup_prologue", "the agent's --prologue runs before each job"),
		qmgr.Unsupported.For("$prologalarm $varattr $nodefile_suffix $job_output_file_umask $source_login_batch $source_login_interactive $xauthpath $alloc_par_cmd "+
			"$memory_pressure_threshold $memory_pressure_duration $job_oom_score_adjust $reject_job_submission $reporter_mom $login_node $apbasil_path $apbasil_protocol "+
			"$cray_check_rur", "batchd has nothing like it"),
	}
})

func momCarried() []string {
	return []string{"$pbsserver", "$mom_host", "$max_load", "$ideal_load", "$node_check_script", "$node_check_interval", "$tmpdir"}
}

// readMom reads mom_priv/config.
func (m *importer) readMom(lines []line) {
	var comments prose
	values := parameters{}
	flags := agentFlags{from: "this node daemon config"}
	lines = slices.DeleteFunc(lines, func(l line) bool { return l.text == "" })
	for len(lines) > 0 && !m.hopeless() {
		l := lines[0]
		if lines = lines[1:]; l.text[0] != '$' && comments.takes(m, l) {
			continue
		}
		flags.from = units.Escape(l.file, "")
		words := strings.Fields(l.text)
		for ; len(lines) > 0 && lines[0].text[0] != '$' && !lines[0].afterComment && (len(words) == 1 || lines[0].wrapped); lines = lines[1:] {
			words = append(words, strings.Fields(lines[0].text)...)
		}
		name, value, o := strings.ToLower(words[0]), strings.Join(words[1:], " "), m.setting(l, strings.Join(words, " "))
		switch {
		case name == "$pbsserver":
			m.do(o, func() error { return flags.addServers(value) })
		case slices.Contains(momCarried(), name):
			values.put(m, name, parameter{o, value})
		case name == "$status_update_time":
			values[name] = parameter{value: value}
			fallthrough
		default:
			m.judge(o, momVerdict(name))
		}
	}
	m.momFlags(values, &flags)
	m.flags = append(m.flags, flags)
}

func momVerdict(name string) error {
	if verdict := momUncarried().Find(name); verdict != nil {
		return verdict
	}
	likely := qmgr.Likely(name, append(momCarried(), momUncarried().Names()...))
	if likely == "" && name[0] != '$' {
		return errors.New("a node declares only CPUs, memory, GPUs and features: see the agent's --feature")
	}
	return fmt.Errorf("the node daemon has no such setting, so it had no effect%s", likely)
}

func (f *agentFlags) addServers(value string) error {
	for _, server := range qmgr.Values(strings.ReplaceAll(value, " ", ",")) {
		// The port is Torque's.
		host, _, _ := strings.Cut(server, ":")
		if err := api.CheckName("the host", host); err != nil {
			return err
		}
		f.join = append(f.join, host)
	}
	return nil
}

func (m *importer) momFlags(values parameters, flags *agentFlags) {
	add := func(name, flag string, convert func(value string) (string, error)) {
		values.use(m, name, func(value string) error {
			if value == "" || units.Escape(value, "") != value {
				return errors.New("it needs a value of printable text")
			}
			value, err := convert(value)
			if err == nil {
				flags.words = append(flags.words, flag, value)
			}
			return err
		})
	}
	asIs := func(value string) (string, error) { return value, nil }
	add("$mom_host", "--name", asIs)
	m.loadFlags(values["$max_load"], values["$ideal_load"], flags)
	_, checked := values["$node_check_script"]
	// Torque's script says that the node is unfit by printing ERROR, whatever its exit status.
	add("$node_check_script", "--health-check", func(path string) (string, error) {
		return "! " + units.QuoteWords([]string{path}) + " | grep ^ERROR", nil
	})
	unit, err := strconv.Atoi(values["$status_update_time"].value)
	if err != nil || unit <= 0 {
		unit = momStatusSeconds
	}
	add("$node_check_interval", "--health-interval", func(value string) (string, error) {
		first, _, _ := strings.Cut(value, ",")
		n, err := strconv.ParseUint(first, 10, 16)
		if !checked {
			return "", qmgr.Unneeded.Because("there is no $node_check_script")
		} else if err != nil || n == 0 {
			return "", errors.New("the health check runs at an interval, not as jobs start and end")
		}
		if first != value {
			m.judge(values["$node_check_interval"].origin, qmgr.Changed.Because("the health check does not run as jobs start and end"))
		}
		return units.FormatDuration(time.Duration(n) * time.Duration(min(unit, 1<<16)) * time.Second), nil
	})
	add("$tmpdir", "--scratch-dir", asIs)
}

// loadFlags takes either limit for both where only one is given, as Torque does.
func (m *importer) loadFlags(most, ideal parameter, flags *agentFlags) {
	var loads [2]float64
	for i, p := range []parameter{most, ideal} {
		load, err := strconv.ParseFloat(p.value, 64)
		if err != nil || !(load > 0 && load < 1e9) {
			m.judge(p.origin, errors.New("write a load above zero"))
		} else {
			loads[i] = load
		}
	}
	high := cmp.Or(loads[0], loads[1])
	if high == 0 {
		return
	} else if loads[1] > high {
		m.judge(ideal.origin, qmgr.Changed.Because("it is above $max_load, which is used for both"))
	}
	flags.words = append(flags.words, "--max-load", formatNumber(high), "--ideal-load", formatNumber(min(high, cmp.Or(loads[1], high))))
}

func formatNumber(n float64) string { return strconv.FormatFloat(n, 'f', -1, 64) }

// parameter is a setting of the form NAME value.
type parameter struct {
	origin origin
	value  string
}

type parameters map[string]parameter

// put lets the last of several lines count.
func (p parameters) put(m *importer, name string, value parameter) {
	m.judge(p[name].origin, qmgr.Unneeded.Because("line %d sets it again", m.settings[value.origin-1].Line))
	p[name] = value
}

// use carries a parameter over, if it is given.
func (p parameters) use(m *importer, name string, carry func(value string) error) {
	if given, ok := p[name]; ok {
		m.do(given.origin, func() error { return carry(given.value) })
	}
}
